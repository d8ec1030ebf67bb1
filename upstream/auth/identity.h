/* Who the daemon is: found and checked at start, without the network, and unchanged afterwards. */
#pragma once
#include <jansson.h>
#include <openssl/evp.h>

#include "base/buffer.h"

typedef enum IdentityKind {
    IDENTITY_ANONYMOUS,
    IDENTITY_METADATA,
    IDENTITY_SERVICE_ACCOUNT,
    IDENTITY_USER,
    IDENTITY_EXTERNAL_ACCOUNT,
    IDENTITY_EXTERNAL_USER,
} IdentityKind;

typedef struct Identity {
    IdentityKind kind;
    bool is_automatic; /* Found by "auto", and not named by the operator. */
    char *description;
    char *account; /* As in credentials.h, if the file settles it. Otherwise each token names its own. */
    char *quota_project;
    char *token_url;
    EVP_PKEY *key;

    json_t *file;                  /* Owns the rest. */
    const json_t *fields;          /* Those of the kind: the file, or its source_credentials. */
    const char *impersonation_url; /* If set, the kind's token only serves to get another there. */
} Identity;

/* source is as for credentials_open(). */
int identity_find(const char *source, Identity **ret, char **ret_error);
void identity_free(Identity *identity);

/* Returns NULL unless the member is a string that is not empty. */
const char *json_text(const json_t *object, const char *name);

/* Whether the text can be sent as one word of a header. */
bool is_header_word(const char *text);

/* Fails with -EFBIG on a file far larger than any credential. */
int read_credential_file(const char *path, Buffer *contents);

/* Sets the message and yields a negative errno. */
#define auth_fail(ret_error, ...) (*(ret_error) = xasprintf(__VA_ARGS__), -EINVAL)

/* Whether a variable gives the metadata server's address. */
bool metadata_server_is_named(void);

/* Whether the firmware says that this is one of Google's machines, all of which have a metadata server. */
bool machine_is_googles(void);

/* The URL of a path under /computeMetadata/v1/ on the metadata server. */
char *metadata_url(const char *path);
