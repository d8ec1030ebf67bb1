/* JSON Web Tokens: signs the assertion with which a service account asks for a token, and reads a subject token. */
#pragma once
#include <jansson.h>
#include <openssl/evp.h>

/* Returns NULL unless the text is an unencrypted RSA private key in PEM. */
EVP_PKEY *jwt_parse_key(const char *pem);

/* Signs with RS256. key_id may be NULL. Returns NULL if the key cannot sign. */
char *jwt_sign(EVP_PKEY *key, const char *key_id, const json_t *claims);

/* Checks no signature. Returns NULL if the text is not a JWT. */
json_t *jwt_read_claims(const char *jwt);
