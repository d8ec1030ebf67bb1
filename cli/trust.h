/* Files that make a job trust the daemon's certificate, as well as all that it trusted before.
 *
 * The variables that name roots replace them, so each file is a copy of the job's roots with that certificate added.
 * The files are named after their contents, never change, and stay in the user's own state directory. */
#pragma once
#include "base/util.h"

#define ROOTS_VARIABLE "SSL_CERT_FILE"
#define GRPC_ROOTS_VARIABLE "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"
#define SECURE_URL_PREFIX "https://localhost:"

typedef struct Trust {
    char *secure_url;
    char *roots, *grpc_roots;
    char *boto; /* gsutil's settings: the daemon's address, and the roots. */
} Trust;

/* Fills a zeroed Trust if the daemon at url is on loopback and has tls on. Warns if it then fails. */
bool trust_prepare(const char *url, Trust *trust);
void trust_clear(Trust *trust); /* Fits _cleanup_(). */

/* Whether trust_prepare() made this file. Accepts NULL. */
bool trust_made(const char *path);
