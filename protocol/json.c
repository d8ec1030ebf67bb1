#include "protocol/json.h"

json_t *json_parse_object(const char *text, size_t size)
{
    json_auto_t *value = json_loadb(text, size, JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, NULL);

    return json_is_object(value) ? json_incref(value) : NULL;
}

const char *json_member_text(const json_t *object, const char *key)
{
    const json_t *member = json_object_get(object, key);
    const char *text = json_string_value(member);

    return text && strlen(text) == json_string_length(member) ? text : NULL;
}

static int append_piece(const char *piece, size_t size, void *out)
{
    buffer_append(out, piece, size);
    return 0;
}

void json_append(Buffer *out, const json_t *value, bool pretty)
{
    json_dump_callback(value, append_piece, out, JSON_ENCODE_ANY | (pretty ? JSON_INDENT(2) : JSON_COMPACT));
    if (pretty)
        buffer_append_char(out, '\n');
}
