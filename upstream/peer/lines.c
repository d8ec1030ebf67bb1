#include "upstream/peer/lines.h"

#include <sys/stat.h>

#include "base/file.h"

#define FILE_BYTES_MAX MIB
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define BLANKS " \t"

static char *read_text(const char *path, Buffer *text)
{
    struct stat status;

    /* The file is read again and again, and a pipe would be empty the second time. */
    if (stat(path, &status) == 0 && (!S_ISREG(status.st_mode) || (uint64_t)status.st_size > FILE_BYTES_MAX))
        return xasprintf("%s is not a regular file of at most 1 MiB; is it the right one?", path);

    int r = file_read(path, text);
    if (r < 0)
        return xasprintf("cannot read %s: %s", path, strerror(-r));
    if (text->size > 0 && strlen(text->data) != text->size)
        return xasprintf("%s is UTF-16 or is not text; save it as UTF-8", path);
    return NULL;
}

char *lines_read(const char *path, LineVisitor visit, void *context)
{
    _cleanup_(buffer_clear) Buffer text = {0};
    char *fault = read_text(path, &text);
    const char *rest = text.data;

    for (size_t number = 1; !fault && !isempty(rest); number++) {
        const char *start = startswith(rest, BYTE_ORDER_MARK) ?: rest;
        const char *end = start + strcspn(start, "\r\n");

        rest = startswith(end, "\r\n") ?: end + (*end != '\0');
        start += strspn(start, BLANKS);
        while (end > start && strchr(BLANKS, end[-1]))
            end--;
        if (start == end || *start == '#')
            continue;

        _cleanup_free_ char *line = xstrndup(start, (size_t)(end - start));
        _cleanup_free_ char *problem = visit(context, line);
        if (problem)
            fault = xasprintf("%s:%zu: %s", path, number, problem);
    }
    return fault;
}
