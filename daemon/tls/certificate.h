/* The daemon's certificate. It signs itself, names only loopback, and is no authority. So a job that trusts it can
 * be deceived about no other host, even by someone who has the key. */
#pragma once
#include <openssl/x509.h>

#include "base/util.h"

DEFINE_CLEANUP(X509 *, X509_free)
DEFINE_CLEANUP(EVP_PKEY *, EVP_PKEY_free)

/* Reads the pair from the directory, or makes it there, so that running jobs still trust a restarted daemon. Logs why
 * it fails. */
int certificate_load(const char *directory, X509 **ret, EVP_PKEY **ret_key);

/* The first certificate in some PEM text. Returns NULL unless it has just the limits of the daemon's own. */
X509 *certificate_parse(const char *text);

/* As PEM text, which the caller frees. */
char *certificate_format(const X509 *certificate);
