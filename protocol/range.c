#include "protocol/range.h"

#include "protocol/text.h"

/* A position too large to hold is still past the end of any object. */
static bool scan_position(const char **cursor, uint64_t *ret)
{
    if (scan_number(cursor, ret))
        return true;

    size_t digits = strspn(*cursor, "0123456789");
    if (digits == 0)
        return false;
    *cursor += digits;
    *ret = INT64_MAX;
    return true;
}

Range range_parse(const char *header)
{
    const char *cursor = header ? startswith_no_case(header, "bytes=") : NULL;
    Range range = {.kind = RANGE_SPAN, .last = UINT64_MAX};

    if (!cursor)
        return (Range){0};
    if (strchr(cursor, ','))
        return (Range){.kind = RANGE_SEVERAL};

    cursor += strspn(cursor, " \t");
    bool has_first = scan_position(&cursor, &range.first);
    if (*cursor++ != '-')
        return (Range){0};
    bool has_last = scan_position(&cursor, &range.last);
    if (cursor[strspn(cursor, " \t")] || (!has_first && !has_last) || range.last < range.first)
        return (Range){0};
    return has_first ? range : (Range){.kind = RANGE_SUFFIX, .suffix_length = range.last};
}

int range_resolve(const Range *range, Api api, uint64_t size, uint64_t *ret_offset, uint64_t *ret_length)
{
    *ret_offset = *ret_length = 0;

    switch (range->kind) {
    case RANGE_SPAN:
        if (range->first >= size)
            return 416;
        *ret_offset = range->first;
        *ret_length = MIN(range->last, size - 1) - range->first + 1;
        return 206;
    case RANGE_SUFFIX:
        if (range->suffix_length == 0)
            return 416;
        *ret_length = MIN(range->suffix_length, size);
        *ret_offset = size - *ret_length;
        /* No Content-Range can describe the end of an empty object, but the JSON API sends one anyway. */
        return size == 0 && api == API_XML ? 200 : 206;
    default:
        *ret_length = size;
        return 200;
    }
}

bool content_range_parse(const char *header, uint64_t *ret_offset, uint64_t *ret_length, uint64_t *ret_size)
{
    const char *cursor = startswith(header, "bytes ");
    uint64_t first, last, size;

    if (!cursor || !scan_number(&cursor, &first) || *cursor++ != '-' || !scan_number(&cursor, &last) ||
        *cursor++ != '/' || !parse_number(cursor, &size) || first > last || last >= size)
        return false;
    *ret_offset = first;
    *ret_length = last - first + 1;
    *ret_size = size;
    return true;
}
