#include "upstream/auth/jwt.h"

#include <openssl/pem.h>

#include "base/buffer.h"

DEFINE_CLEANUP(BIO *, BIO_free)
DEFINE_CLEANUP(EVP_PKEY *, EVP_PKEY_free)
DEFINE_CLEANUP(EVP_MD_CTX *, EVP_MD_CTX_free)

EVP_PKEY *jwt_parse_key(const char *pem)
{
    char passphrase[] = ""; /* Without one, OpenSSL would ask at the terminal. */
    _cleanup_(BIO_freep) BIO *input = BIO_new_mem_buf(pem, -1);
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = PEM_read_bio_PrivateKey(input, NULL, NULL, passphrase);

    return key && EVP_PKEY_is_a(key, "RSA") ? TAKE_PTR(key) : NULL;
}

static void append_base64url(Buffer *out, const void *data, size_t size)
{
    _cleanup_free_ char *text = xmalloc(DIV_ROUND_UP(size, 3) * 4 + 1);

    EVP_EncodeBlock((unsigned char *)text, data, (int)size);
    for (const char *c = text; *c && *c != '='; c++)
        buffer_append(out, *c == '+' ? "-" : *c == '/' ? "_" : c, 1);
}

static void append_json(Buffer *out, const json_t *value)
{
    _cleanup_free_ char *text = json_dumps(value, JSON_COMPACT);

    assert(text);
    append_base64url(out, text, strlen(text));
}

char *jwt_sign(EVP_PKEY *key, const char *key_id, const json_t *claims)
{
    json_auto_t *header = json_pack("{ss ss ss*}", "alg", "RS256", "typ", "JWT", "kid", key_id);
    _cleanup_(buffer_clear) Buffer jwt = {0};

    append_json(&jwt, header);
    buffer_append_char(&jwt, '.');
    append_json(&jwt, claims);

    size_t size = (size_t)EVP_PKEY_get_size(key);
    _cleanup_free_ unsigned char *signature = xmalloc(size);
    _cleanup_(EVP_MD_CTX_freep) EVP_MD_CTX *signer = EVP_MD_CTX_new();
    if (!signer || EVP_DigestSignInit(signer, NULL, EVP_sha256(), NULL, key) != 1 ||
        EVP_DigestSign(signer, signature, &size, (const unsigned char *)jwt.data, jwt.size) != 1)
        return NULL;

    buffer_append_char(&jwt, '.');
    append_base64url(&jwt, signature, size);
    return buffer_take(&jwt);
}

json_t *jwt_read_claims(const char *jwt)
{
    const char *start = strchr(jwt, '.'), *end = start ? strchr(start + 1, '.') : NULL;
    _cleanup_(buffer_clear) Buffer base64 = {0};

    if (!end || end == start + 1)
        return NULL;
    for (const char *c = start + 1; c < end; c++)
        buffer_append(&base64, *c == '-' ? "+" : *c == '_' ? "/" : c, 1);
    while (base64.size % 4 != 0)
        buffer_append_char(&base64, '=');

    /* The padding comes out as zeros, which end the text. */
    _cleanup_free_ char *text = xcalloc(base64.size, 1);
    if (EVP_DecodeBlock((unsigned char *)text, (const unsigned char *)base64.data, (int)base64.size) < 0)
        return NULL;
    return json_loads(text, 0, NULL);
}
