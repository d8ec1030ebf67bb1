#include "protocol/json_scan.h"

#include "protocol/text.h"

/* Room for the longest name with every byte escaped. A longer string is passed over. */
#define HELD_BYTES_MAX (8 * KIB)

static void copy_span(Buffer *out, const char *start, const char *end)
{
    if (out && start < end)
        buffer_append(out, start, (size_t)(end - start));
}

/* Returns the quote that closes the present string, or the end. */
static const char *find_closing_quote(JsonScanner *scanner, const char *cursor, const char *end)
{
    bool is_escaped = scanner->is_escaped;

    for (; cursor < end && (is_escaped || *cursor != '"'); cursor++)
        is_escaped = !is_escaped && *cursor == '\\';
    scanner->is_escaped = is_escaped;
    return cursor;
}

/* A key that is cut here is longer than any that a visitor knows. */
static void extend_key(JsonScanner *scanner, const char *start, const char *end)
{
    size_t count = MIN((size_t)(end - start), sizeof(scanner->key) - 1 - scanner->key_length);

    memcpy(scanner->key + scanner->key_length, start, count);
    scanner->key_length += count;
    scanner->key[scanner->key_length] = '\0';
}

static void extend_wanted_string(JsonScanner *scanner, const char *start, const char *end, bool is_closed, Buffer *out)
{
    Buffer *held = &scanner->held;

    if (held->size + (size_t)(end - start) > HELD_BYTES_MAX) {
        json_scan_end(scanner, out);
        copy_span(out, start, end);
        scanner->place = JSON_IN_OTHER_STRING;
        return;
    }
    buffer_append(held, start, (size_t)(end - start));
    if (is_closed) {
        scanner->visitor->take(scanner, scanner->key, (Slice){held->data ?: "", held->size}, out);
        held->size = 0;
    }
}

static void open_string(JsonScanner *scanner)
{
    if (scanner->is_value) {
        scanner->place = scanner->is_wanted ? JSON_IN_WANTED_STRING : JSON_IN_OTHER_STRING;
    } else {
        scanner->place = JSON_IN_KEY;
        scanner->key_length = 0;
    }
}

static void open_container(JsonScanner *scanner)
{
    bool is_member = scanner->depth++ > 0 && scanner->is_value;

    if (scanner->skipped_depth > 0 || (is_member && !is_one_of(scanner->key, scanner->visitor->containers)))
        scanner->skipped_depth++;
    scanner->is_value = false;
}

static void close_container(JsonScanner *scanner, bool is_object)
{
    scanner->depth -= scanner->depth > 0;
    if (scanner->skipped_depth > 0)
        scanner->skipped_depth--;
    else if (is_object && scanner->visitor->object_ended)
        scanner->visitor->object_ended(scanner);
}

static void follow_punctuation(JsonScanner *scanner, char c)
{
    if (c == '"') {
        open_string(scanner);
    } else if (c == ':') {
        scanner->is_value = true;
        scanner->is_wanted =
            scanner->depth > 0 && scanner->skipped_depth == 0 && scanner->visitor->wants(scanner, scanner->key);
    } else if (c == ',') {
        scanner->is_value = false;
    } else if (c == '{' || c == '[') {
        open_container(scanner);
    } else if (c == '}' || c == ']') {
        close_container(scanner, c == '}');
    }
}

void json_scan(JsonScanner *scanner, const char *json, size_t size, Buffer *out)
{
    if (size == 0)
        return;

    const char *end = json + size, *copied = json;
    for (const char *cursor = json; cursor < end;) {
        if (scanner->place == JSON_BETWEEN_STRINGS) {
            follow_punctuation(scanner, *cursor++);
            continue;
        }

        const char *quote = find_closing_quote(scanner, cursor, end);
        bool is_closed = quote < end;
        if (scanner->place == JSON_IN_KEY) {
            extend_key(scanner, cursor, quote);
        } else if (scanner->place == JSON_IN_WANTED_STRING) {
            copy_span(out, copied, cursor);
            extend_wanted_string(scanner, cursor, quote, is_closed, out);
            copied = quote;
        }
        if (is_closed)
            scanner->place = JSON_BETWEEN_STRINGS;
        cursor = quote + is_closed;
    }
    copy_span(out, copied, end);
}

void json_scan_end(JsonScanner *scanner, Buffer *out)
{
    if (out && scanner->held.size > 0)
        buffer_append(out, scanner->held.data, scanner->held.size);
    buffer_clear(&scanner->held);
}
