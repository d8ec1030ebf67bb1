#include "protocol/framing.h"

#include "protocol/text.h"
#include "protocol/url.h"

static const Refusal target_too_long = {414, "The request's URL is longer than 20 KiB."};
static const Refusal headers_too_large = {431, "The request has more than 20 KiB of headers, or more than 400."};
static const Refusal bad_method = {400, "The request's method is malformed."};
static const Refusal bad_target = {400, "The request's URL is not a path, or holds a space, '#' or control character."};
static const Refusal bad_header = {400, "The request has a malformed or repeated header."};
static const Refusal bad_length = {400, "The request's Content-Length is malformed or ambiguous."};
static const Refusal bad_coding = {400, "The only Transfer-Encoding accepted is chunked, without Content-Length."};

const Refusal *framing_check(const Request *request)
{
    size_t header_bytes = 0, lengths = 0, codings = 0, hosts = 0;
    uint64_t first_length = 0, length;

    if (strlen(request->target) > LIMIT_TARGET_BYTES)
        return &target_too_long;
    if (!header_name_is_valid(request->method))
        return &bad_method;
    /* libcurl would cut the URL at a "#", and GCS would then act on another name than we do. */
    if (*url_skip_origin(request->target) != '/' || strpbrk(request->target, " #") ||
        has_control_bytes(request->target))
        return &bad_target;

    for (size_t i = 0; i < request->headers.count; i++) {
        const Header *header = &request->headers.items[i];

        header_bytes += strlen(header->name) + strlen(header->value);
        if (header_bytes > LIMIT_HEADER_BYTES || i >= LIMIT_HEADER_COUNT)
            return &headers_too_large;
        if (!header_name_is_valid(header->name) || !header_value_is_valid(header->value))
            return &bad_header;

        if (strcaseeq(header->name, "Content-Length")) {
            if (!parse_number(header->value, &length) || (lengths++ > 0 && length != first_length))
                return &bad_length;
            first_length = length;
        } else if (strcaseeq(header->name, "Transfer-Encoding")) {
            if (codings++ > 0 || !strcaseeq(header->value, "chunked"))
                return &bad_coding;
        } else if (strcaseeq(header->name, "Host") && hosts++ > 0) {
            return &bad_header;
        }
    }
    return codings > 0 && lengths > 0 ? &bad_coding : NULL;
}
