/* The certificate and the options of TLS on the clients' port. All workers share them, and they never change. */
#pragma once
#include <openssl/types.h>

typedef struct TlsContext {
    SSL_CTX *ssl;
    char *certificate; /* As PEM text. */
} TlsContext;

/* Logs why it fails. */
int tls_context_open(const char *state_dir, TlsContext **ret);
void tls_context_free(TlsContext *context); /* Accepts NULL. */
