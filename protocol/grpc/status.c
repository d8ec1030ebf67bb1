#include "protocol/grpc/status.h"

#include "protocol/grpc/wire.h"
#include "protocol/text.h"

int rpc_code_to_http(RpcCode code)
{
    static const int statuses[RPC_CODE_COUNT] = {200, 499, 500, 400, 504, 404, 409, 403, 429,
                                                 412, 409, 416, 501, 500, 503, 500, 401};

    return statuses[code];
}

bool rpc_code_leaves_doubt(RpcCode code)
{
    return rpc_code_to_http(code) >= 499 && code != RPC_UNIMPLEMENTED;
}

bool rpc_status_parse(const Headers *trailers, RpcCode *ret)
{
    uint64_t code;

    if (!parse_u64(headers_get(trailers, "grpc-status"), &code))
        return false;
    *ret = code < RPC_CODE_COUNT ? (RpcCode)code : RPC_UNKNOWN;
    return true;
}

void rpc_status_put(Headers *trailers, RpcCode code, const char *message)
{
    _cleanup_(buffer_clear) Buffer escaped = {0};

    headers_addf(trailers, "grpc-status", "%d", (int)code);
    if (!message)
        return;

    /* HTTP/2 allows no space at the end of a value. */
    for (const uint8_t *c = (const uint8_t *)message; *c; c++)
        buffer_printf(&escaped, *c < ' ' || *c > '~' || *c == '%' || (*c == ' ' && !c[1]) ? "%%%02X" : "%c", *c);
    headers_add(trailers, "grpc-message", escaped.data ?: "");
}

static Buffer make_status(RpcCode code, const char *message)
{
    Buffer status = {0};

    wire_put_number(&status, 1, code);
    wire_put_text(&status, 2, message);
    return status;
}

void rpc_status_put_failed_range(Headers *trailers, RpcCode code, const char *message, int64_t range_id)
{
    _cleanup_(buffer_clear) Buffer status = make_status(code, message);
    Buffer range_status = make_status(code, message), range_error = {0}, error = {0}, any = {0};

    wire_put_number(&range_error, 1, (uint64_t)range_id);
    wire_put_message(&range_error, 2, &range_status);
    wire_put_message(&error, 1, &range_error);
    wire_put_text(&any, 1, "type.googleapis.com/google.storage.v2.BidiReadObjectError");
    wire_put_message(&any, 2, &error);
    wire_put_message(&status, 3, &any);

    _cleanup_free_ char *text = xmalloc(DIV_ROUND_UP(status.size, 3) * 4 + 1);
    base64_encode((const uint8_t *)status.data, status.size, text);
    *strchrnul(text, '=') = '\0';
    headers_add(trailers, "grpc-status-details-bin", text);
}
