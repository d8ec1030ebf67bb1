#include "daemon/settings/units.h"

#include <ctype.h>

#include "protocol/text.h"

/* Far above any real value, and low enough to be added to a time or an offset. */
#define QUANTITY_MAX 0x1p62

typedef struct Unit {
    const char *spellings;
    uint64_t factor;
} Unit;

static const Unit size_units[] = {
    {"b byte bytes", 1},  {"k kb ki kib", KIB},       {"m mb mi mib", MIB},
    {"g gb gi gib", GIB}, {"t tb ti tib", GIB << 10}, {"p pb pi pib", GIB << 20},
};

static const Unit duration_units[] = {
    {"ms msec millisecond milliseconds", MILLISECOND},
    {"s sec secs second seconds", SECOND},
    {"m min mins minute minutes", MINUTE},
    {"h hr hrs hour hours", 60 * MINUTE},
    {"d day days", MINUTE * 60 * 24},
};

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

/* Unlike strtod(), takes no sign, exponent, hexadecimal or "inf". */
static bool scan_decimal(const char **cursor, double *ret)
{
    size_t length = strspn(*cursor, "0123456789.");
    _cleanup_free_ char *digits = xstrndup(*cursor, length);
    char *end;

    *ret = strtod(digits, &end);
    *cursor = skip_blanks(*cursor + length);
    return length > 0 && !*end;
}

static bool scan_unit(const char **cursor, const Unit *units, size_t count, double *value)
{
    char word[16];
    size_t length = 0;

    for (; length < sizeof(word) && isalpha((unsigned char)(*cursor)[length]); length++)
        word[length] = (char)tolower((unsigned char)(*cursor)[length]);
    for (size_t i = 0; length > 0 && i < count; i++)
        if (span_is_one_of(word, length, units[i].spellings)) {
            *value *= (double)units[i].factor;
            *cursor = skip_blanks(*cursor + length);
            return true;
        }
    return false;
}

static bool round_quantity(double value, uint64_t *ret)
{
    if (value > QUANTITY_MAX)
        return false;
    *ret = (uint64_t)value;
    *ret += value - (double)*ret >= 0.5;
    return true;
}

bool size_parse(const char *text, uint64_t *ret)
{
    double value;

    if (!scan_decimal(&text, &value) || (*text && !scan_unit(&text, size_units, ELEMENTSOF(size_units), &value)))
        return false;
    return !*text && round_quantity(value, ret);
}

bool duration_parse(const char *text, nsec_t *ret)
{
    double total = 0, part;

    if (!streq(text, "0"))
        do {
            if (!scan_decimal(&text, &part) || !scan_unit(&text, duration_units, ELEMENTSOF(duration_units), &part))
                return false;
            total += part;
        } while (*text);
    return round_quantity(total, ret);
}

bool percentage_parse(const char *text, double *ret)
{
    double value;

    if (!scan_decimal(&text, &value) || !streq(text, "%") || value <= 0 || value > 100)
        return false;
    *ret = value;
    return true;
}

bool decimal_parse(const char *text, double *ret)
{
    return scan_decimal(&text, ret) && !*text && *ret <= QUANTITY_MAX;
}
