#include "cli/format.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>

_printf_(1, 2) static Figure figure(const char *format, ...)
{
    Figure result;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(result.text, sizeof(result.text), format, arguments);
    va_end(arguments);
    return result;
}

Figure figure_bytes(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    double size = bytes < 0 ? -bytes : bytes;
    size_t unit = 0;

    for (; size >= 999.5 && unit + 1 < ELEMENTSOF(units); unit++)
        size /= 1024;

    int decimals = unit == 0 || size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2;
    return figure("%s%.*f %s", bytes < 0 ? "-" : "", decimals, size, units[unit]);
}

Figure figure_count(double count)
{
    Figure digits = figure("%.0f", MIN(count < 0 ? -count : count, 1e18)), result = {0};
    size_t length = strlen(digits.text);
    char *out = result.text;

    if (count < -0.5)
        *out++ = '-';
    for (size_t i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            *out++ = ',';
        *out++ = digits.text[i];
    }
    return result;
}

Figure figure_seconds(double seconds)
{
    long whole = (long)MIN(seconds, 1e12);

    if (seconds <= 0)
        return figure("0 s");
    if (seconds < 0.9995e-3)
        return figure("%.0f us", seconds * 1e6);
    if (seconds < 0.9995)
        return figure("%.3g ms", seconds * 1e3);
    if (seconds < 100)
        return figure("%.3g s", seconds);
    if (whole < 3600)
        return figure("%ldm %02lds", whole / 60, whole % 60);
    if (whole < 48 * 3600)
        return figure("%ldh %02ldm", whole / 3600, whole / 60 % 60);
    return figure("%ldd %ldh", whole / 86400, whole / 3600 % 24);
}

Figure figure_percent(double part, double whole)
{
    if (whole <= 0)
        return figure("-");
    return part >= whole ? figure("100%%") : figure("%.1f%%", MIN(100 * part / whole, 99.9));
}

size_t terminal_columns(int fd, size_t fallback)
{
    struct winsize window;

    return ioctl(fd, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : fallback;
}
