#include "cli/warm/list_file.h"

#include "base/file.h"
#include "base/log.h"
#include "daemon/service/warm/source.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define BLANKS " \t"

/* Takes away the blanks around a line, and the quotes that a spreadsheet puts around a cell. */
static char *unwrap(char *line)
{
    size_t length;

    /* Not only on the first line, since lists get joined. */
    line += startswith(line, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    line += strspn(line, BLANKS);
    for (length = strlen(line); length > 0 && strchr(BLANKS, line[length - 1]); length--)
        line[length - 1] = '\0';
    if (length < 2 || line[0] != '"' || line[length - 1] != '"')
        return line;

    char *out = line;
    for (const char *in = line + 1; in < line + length - 1; in += in[0] == '"' && in[1] == '"' ? 2 : 1)
        *out++ = *in;
    *out = '\0';
    return line;
}

/* `gcloud storage ls --recursive` puts one above the contents of each folder. */
static bool is_heading(const char *line)
{
    size_t length = strlen(line);

    return length > 2 && streq(line + length - 2, "/:");
}

static bool add_line(const char *path, size_t number, const char *line, Buffer *sources)
{
    _cleanup_(source_clear) WarmSource source = {0};

    if (!*line || *line == '#' || is_heading(line))
        return true;

    const char *problem = source_from_list(line, &source);
    if (problem)
        log_error("%s:%zu: \"%.200s\": %s; write one gs://BUCKET/NAME on each line", path, number, line, problem);
    else
        source_append_line(sources, &source);
    return !problem;
}

bool list_file_read(const char *path, Buffer *sources)
{
    _cleanup_(buffer_clear) Buffer text = {0};
    size_t size_before = sources->size, number = 0;

    int r = streq(path, "-") ? file_read_descriptor(0, &text) : file_read(path, &text);
    if (r < 0) {
        log_error("cannot read %s: %s", path, strerror(-r));
        return false;
    }
    if (text.size > 0 && memchr(text.data, '\0', text.size)) {
        log_error("%s is not UTF-8 text; if it is UTF-16, save it as UTF-8", path);
        return false;
    }

    for (char *line = text.data, *next; line && *line; line = next) {
        char *end = line + strcspn(line, "\r\n");

        next = end + (startswith(end, "\r\n") ? 2 : *end != '\0');
        *end = '\0';
        if (!add_line(path, ++number, unwrap(line), sources))
            return false;
    }
    if (sources->size == size_before)
        log_error("%s names no objects; write one gs://BUCKET/NAME on each line", path);
    return sources->size > size_before;
}
