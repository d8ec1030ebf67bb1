#include "upstream/peer/signer.h"

#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>

struct Signer {
    PeerSelf *self;
    PeerSecrets secrets;
    unsigned revision;
    EVP_MAC_CTX *mac;
};

Signer *signer_new(PeerSelf *self)
{
    Signer *signer = xnew(Signer);
    EVP_MAC *hmac = EVP_MAC_fetch(NULL, OSSL_MAC_NAME_HMAC, NULL);
    OSSL_PARAM parameters[] = {OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, "SHA256", 0), OSSL_PARAM_END};

    assert(hmac);
    signer->self = self;
    signer->mac = EVP_MAC_CTX_new(hmac);
    EVP_MAC_free(hmac);

    bool is_set = signer->mac && EVP_MAC_CTX_set_params(signer->mac, parameters);
    assert(is_set);
    return signer;
}

void signer_free(Signer *signer)
{
    EVP_MAC_CTX_free(signer->mac);
    explicit_bzero(&signer->secrets, sizeof(signer->secrets));
    free(signer);
}

static void sign_with(Signer *signer, const char *secret, Slice context, Slice frame, uint8_t *ret)
{
    bool is_signed = EVP_MAC_init(signer->mac, (const uint8_t *)secret, strlen(secret), NULL) &&
                     EVP_MAC_update(signer->mac, context.data, context.size) &&
                     EVP_MAC_update(signer->mac, frame.data, frame.size) &&
                     EVP_MAC_final(signer->mac, ret, &(size_t){0}, SIGNATURE_BYTES);

    assert(is_signed);
}

void signer_sign(Signer *signer, Slice context, Slice frame, uint8_t ret[SIGNATURE_BYTES])
{
    peer_self_update_secrets(signer->self, &signer->secrets, &signer->revision);
    assert(signer->secrets.count > 0);
    sign_with(signer, signer->secrets.items[0], context, frame, ret);
}

bool signer_accepts(Signer *signer, Slice context, Slice frame, const uint8_t signature[SIGNATURE_BYTES])
{
    uint8_t expected[SIGNATURE_BYTES];

    peer_self_update_secrets(signer->self, &signer->secrets, &signer->revision);
    for (size_t i = 0; i < signer->secrets.count; i++) {
        sign_with(signer, signer->secrets.items[i], context, frame, expected);
        if (CRYPTO_memcmp(expected, signature, SIGNATURE_BYTES) == 0)
            return true;
    }
    return false;
}
