#include "protocol/text.h"

#include <openssl/evp.h>

bool span_is_one_of(const char *text, size_t length, const char *words)
{
    while (*words) {
        const char *end = strchrnul(words, ' ');

        if ((size_t)(end - words) == length && memcmp(words, text, length) == 0)
            return true;
        words = *end ? end + 1 : end;
    }
    return false;
}

bool has_control_bytes(const char *text)
{
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || *text == 0x7f)
            return true;
    return false;
}

bool utf8_is_valid(const char *text)
{
    static const uint32_t smallest[] = {0, 0x80, 0x800, 0x10000};

    for (const unsigned char *byte = (const unsigned char *)text; *byte;) {
        uint32_t point = *byte++;

        if (point < 0x80)
            continue;
        if (point < 0xc0 || point > 0xf4)
            return false;

        int following = point < 0xe0 ? 1 : point < 0xf0 ? 2 : 3;
        point &= 0x3fU >> following;
        for (int i = 0; i < following; i++, byte++) {
            if ((*byte & 0xc0) != 0x80)
                return false;
            point = point << 6 | (*byte & 0x3f);
        }
        if (point < smallest[following] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff))
            return false;
    }
    return true;
}

bool scan_number(const char **cursor, uint64_t *ret)
{
    const char *rest = *cursor;
    uint64_t value;

    if (!scan_u64(&rest, &value) || value > INT64_MAX)
        return false;
    *cursor = rest;
    *ret = value;
    return true;
}

bool parse_number(const char *text, uint64_t *ret)
{
    uint64_t value;

    if (!parse_u64(text, &value) || value > INT64_MAX)
        return false;
    *ret = value;
    return true;
}

char *format_number(char *out, uint64_t value)
{
    char digits[DECIMAL_SIZE];
    size_t count = 0;

    do
        digits[count++] = (char)('0' + value % 10);
    while (value /= 10);
    while (count > 0)
        *out++ = digits[--count];
    *out = '\0';
    return out;
}

void base64_encode(const uint8_t *bytes, size_t size, char *out)
{
    EVP_EncodeBlock((unsigned char *)out, bytes, (int)size);
}

bool base64_decode(const char *text, size_t length, uint8_t *bytes, size_t size)
{
    uint8_t decoded[18] = {0};
    char encoded[25];

    assert(size <= 16);
    if (length != DIV_ROUND_UP(size, 3) * 4 || EVP_DecodeBlock(decoded, (const unsigned char *)text, (int)length) < 0)
        return false;
    base64_encode(decoded, size, encoded);
    if (memcmp(encoded, text, length) != 0)
        return false;
    memcpy(bytes, decoded, size);
    return true;
}
