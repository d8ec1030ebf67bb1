#include "protocol/url.h"

#include <ctype.h>

#include "protocol/text.h"

void url_append_encoded(Buffer *out, const char *text)
{
    static const char hex[] = "0123456789ABCDEF";

    for (;;) {
        const char *plain = text;

        while (isalnum((unsigned char)*text) || *text == '-' || *text == '.' || *text == '_' || *text == '~')
            text++;
        buffer_append(out, plain, (size_t)(text - plain));

        unsigned char byte = (unsigned char)*text++;
        if (!byte)
            return;
        buffer_append(out, (char[]){'%', hex[byte >> 4], hex[byte & 15]}, 3);
    }
}

static int hex_value(char c)
{
    if (c >= '0' && c <= '9')
        return c - '0';
    c |= 0x20;
    return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

bool url_decode(const char *text, size_t length, bool in_query, char *out, size_t *ret_length)
{
    size_t written = 0;
    bool is_sound = true;

    for (size_t i = 0; i < length; i++) {
        char c = text[i];

        if (c == '%') {
            int high = i + 2 < length ? hex_value(text[i + 1]) : -1;
            int low = high >= 0 ? hex_value(text[i + 2]) : -1;

            if (low >= 0 && high + low > 0) {
                c = (char)(high << 4 | low);
                i += 2;
            } else {
                is_sound = false;
            }
        } else if (c == '+' && in_query) {
            c = ' ';
        }
        out[written++] = c;
    }
    out[written] = '\0';
    if (ret_length)
        *ret_length = written;
    return is_sound;
}

const char *url_skip_origin(const char *url)
{
    if (*url == '/')
        return url;

    const char *host = startswith_no_case(url, "http://") ?: startswith_no_case(url, "https://");
    return host ? host + strcspn(host, "/?") : url;
}
