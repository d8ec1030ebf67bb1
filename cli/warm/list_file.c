#include "cli/warm/list_file.h"

#include "base/log.h"
#include "daemon/service/warm/source.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define BLANKS " \t"
#define LINE_BYTES_MAX MIB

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

static bool add_line(ListFile *file, const char *line, Buffer *sources)
{
    _cleanup_(source_clear) WarmSource source = {0};

    if (!*line || *line == '#' || is_heading(line))
        return true;

    const char *problem = source_from_list(line, &source);
    if (problem)
        log_error("%s:%zu: \"%.200s\": %s; write one gs://BUCKET/NAME on each line", file->path, file->line_number,
                  line, problem);
    else
        source_append_line(sources, &source);
    file->has_sources = true;
    return !problem;
}

bool list_file_open(ListFile *file, const char *path)
{
    *file = (ListFile){.path = path, .stream = streq(path, "-") ? stdin : fopen(path, "re")};
    if (!file->stream)
        log_error("cannot read %s: %s", path, strerror(errno));
    else
        buffer_extend(&file->line, LINE_BYTES_MAX);
    return file->stream;
}

void list_file_close(ListFile *file)
{
    if (file->stream)
        fclose(TAKE_PTR(file->stream));
    buffer_clear(&file->line);
}

/* Reads up to an LF, a CR or both. Returns the character that it stopped at, which may also be a NUL or EOF. */
static int read_line(ListFile *file)
{
    size_t length = 0;
    int c;

    while ((c = getc_unlocked(file->stream)) > 0 && c != '\n' && c != '\r' && length < LINE_BYTES_MAX)
        file->line.data[length++] = (char)c;
    file->line.data[length] = '\0';
    file->line_number++;
    if (c == '\r') {
        int next = getc_unlocked(file->stream);

        if (next != '\n')
            ungetc(next, file->stream);
    }
    return c;
}

bool list_file_read(ListFile *file, Buffer *sources, size_t size)
{
    while (file->stream && sources->size < size) {
        int end = read_line(file);

        if (ferror_unlocked(file->stream)) {
            log_error("cannot read %s: %s", file->path, strerror(errno));
            return false;
        }
        if (end == '\0') {
            log_error("%s is not UTF-8 text; if it is UTF-16, save it as UTF-8", file->path);
            return false;
        }
        if (!add_line(file, unwrap(file->line.data), sources))
            return false;
        if (end == EOF && !file->has_sources) {
            log_error("%s names no objects; write one gs://BUCKET/NAME on each line", file->path);
            return false;
        }
        if (end == EOF)
            list_file_close(file);
    }
    return true;
}
