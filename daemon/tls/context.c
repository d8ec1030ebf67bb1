#include "daemon/tls/context.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "base/log.h"
#include "daemon/tls/certificate.h"

/* HTTP/2 here is only gRPC, so it is for clients that offer nothing else. */
static int choose_protocol(SSL *ssl, const uint8_t **chosen, uint8_t *length, const uint8_t *offered, unsigned size,
                           void *context)
{
    static const uint8_t preferred[] = "\x08http/1.1\x02h2";

    int r = SSL_select_next_proto((uint8_t **)chosen, length, preferred, sizeof(preferred) - 1, offered, size);
    return r == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

int tls_context_open(const char *state_dir, TlsContext **ret)
{
    _cleanup_(X509_freep) X509 *certificate = NULL;
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = NULL;

    if (!state_dir) {
        log_error("tls: this user has no home directory; name a place for the certificate with --state-dir");
        return -ENOENT;
    }
    int r = certificate_load(state_dir, &certificate, &key);
    if (r < 0)
        return r;

    SSL_CTX *ssl = SSL_CTX_new(TLS_server_method());
    if (!ssl || !SSL_CTX_use_cert_and_key(ssl, certificate, key, NULL, true)) {
        log_error("tls: OpenSSL refuses the certificate: %s", ERR_reason_error_string(ERR_get_error()) ?: "no reason");
        SSL_CTX_free(ssl);
        return -ENOTSUP;
    }
    SSL_CTX_set_min_proto_version(ssl, TLS1_2_VERSION);
    /* Both protocols inside mark the ends of their own messages, so a missing close_notify hides nothing. */
    SSL_CTX_set_options(ssl, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(ssl, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_read_ahead(ssl, true);
    SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(ssl, 0);
    SSL_CTX_set_alpn_select_cb(ssl, choose_protocol, NULL);

    *ret = xnew(TlsContext);
    **ret = (TlsContext){ssl, certificate_format(certificate)};
    return 0;
}

void tls_context_free(TlsContext *context)
{
    if (!context)
        return;
    SSL_CTX_free(context->ssl);
    free(context->certificate);
    free(context);
}
