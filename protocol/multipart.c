#include "protocol/multipart.h"

#include "protocol/text.h"

const char *line_next(const char *line, const char *end)
{
    const char *newline = memchr(line, '\n', (size_t)(end - line));

    return newline ? newline + 1 : end;
}

static bool line_is_empty(const char *line, const char *end)
{
    return *line == '\n' || (*line == '\r' && end - line >= 2 && line[1] == '\n');
}

char *header_parameter(const char *header, const char *name)
{
    _cleanup_free_ char *found = NULL;

    while ((header = strchr(header, ';'))) {
        const char *key = header + 1 + strspn(header + 1, " \t"), *value = key + strcspn(key, "=;");

        header = value;
        if (*value++ != '=')
            continue;

        /* gcloud puts its boundary in single quotes. */
        const char *quote = *value == '"' || *value == '\'' ? strchr(value + 1, *value) : NULL;
        header = quote ?: value + strcspn(value, "; \t");
        if (startswith_no_case(key, name) != value - 1)
            continue;
        if (found)
            return NULL;
        value += quote != NULL;
        found = xstrndup(value, (size_t)(header - value));
    }
    return TAKE_PTR(found);
}

static bool is_closing(const Multipart *multipart, const char *line)
{
    const char *rest = line + multipart->delimiter_length;

    return multipart->end - rest >= 2 && rest[0] == '-' && rest[1] == '-';
}

/* The search starts at the beginning of a line. */
static const char *find_delimiter(const Multipart *multipart, const char *from)
{
    const char *end = multipart->end;

    for (const char *line = from;
         (line = memmem(line, (size_t)(end - line), multipart->delimiter, multipart->delimiter_length));
         line = line_next(line, end)) {
        const char *rest = line + multipart->delimiter_length;

        while (rest < end && (*rest == ' ' || *rest == '\t'))
            rest++;
        if ((line == from || line[-1] == '\n') &&
            (is_closing(multipart, line) || (rest < end && line_is_empty(rest, end))))
            return line;
    }
    return NULL;
}

bool multipart_open(Multipart *multipart, const char *content_type, const char *body, size_t size)
{
    if (!content_type || !startswith_no_case(content_type, "multipart/"))
        return false;

    _cleanup_free_ char *boundary = header_parameter(content_type, "boundary");
    if (isempty(boundary) || strlen(boundary) > BOUNDARY_MAX || has_control_bytes(boundary))
        return false;

    *multipart = (Multipart){.start = body, .end = body + size, .delimiter_length = strlen(boundary) + 2};
    stpcpy(stpcpy(multipart->delimiter, "--"), boundary);
    multipart->delimiter_line = find_delimiter(multipart, body);
    return true;
}

PartResult multipart_next(Multipart *multipart, Part *ret)
{
    const char *line = multipart->delimiter_line;

    if (line && is_closing(multipart, line))
        return PART_NONE;

    const char *start = line ? line_next(line, multipart->end) : multipart->end;
    const char *end = multipart->delimiter_line = find_delimiter(multipart, start);
    if (!end) {
        *ret = part_split(start, multipart->end);
        return PART_CUT;
    }

    end -= end > start;
    end -= end > start && end[-1] == '\r';
    *ret = part_split(start, end);
    return PART_WHOLE;
}

static size_t count_in_body(const Multipart *multipart, const char *text)
{
    size_t found = 0, length = strlen(text);

    for (const char *at = multipart->start; (at = memmem(at, (size_t)(multipart->end - at), text, length));
         at += length)
        found++;
    return found;
}

bool multipart_is_unambiguous(const Multipart *multipart, size_t part_count)
{
    /* To a strict parser, single quotes belong to the boundary. */
    _cleanup_free_ char *quoted = xasprintf("--'%s'", multipart->delimiter + 2);

    return count_in_body(multipart, multipart->delimiter) == part_count + 1 && count_in_body(multipart, quoted) == 0;
}

Part part_split(const char *start, const char *end)
{
    const char *line = start;

    while (line < end && !line_is_empty(line, end))
        line = line_next(line, end);
    return (Part){start, line_next(line, end), end};
}

bool part_read_headers(const Part *part, Headers *headers)
{
    bool is_sound = true;

    for (const char *line = part->start, *next; line < part->content; line = next) {
        next = line_next(line, part->content);
        is_sound &= line_is_empty(line, next) || headers_add_line(headers, line, (size_t)(next - line));
    }
    return is_sound;
}

static const char *word_end(const char *word, const char *end)
{
    while (word < end && (unsigned char)*word > ' ')
        word++;
    return word;
}

bool batch_call_parse(const Part *part, BatchCall *ret)
{
    BatchCall call = {.method = part->content};

    while (call.method < part->end && line_is_empty(call.method, part->end))
        call.method = line_next(call.method, part->end);

    const char *next = line_next(call.method, part->end), *end = next;
    while (end > call.method && (end[-1] == '\n' || end[-1] == '\r' || end[-1] == ' '))
        end--;

    call.method_end = word_end(call.method, end);
    if (call.method_end == call.method || call.method_end == end || *call.method_end != ' ')
        return false;
    call.target = call.method_end + 1;
    call.target_end = word_end(call.target, end);

    /* Google's own examples leave the version out. */
    size_t rest = (size_t)(end - call.target_end);
    if (rest > 0 && (*call.target_end != ' ' || !span_is_one_of(call.target_end + 1, rest - 1, "HTTP/1.1 HTTP/1.0")))
        return false;

    call.message = part_split(next, part->end);
    *ret = call;
    return true;
}
