/* Gets one access token, in the way that the identity's kind asks for. Blocks, and keeps no state. */
#pragma once
#include "upstream/auth/client.h"
#include "upstream/auth/identity.h"

typedef struct Token {
    char *text;
    nsec_t lifetime;
    char *account; /* As in credentials.h: NULL if it cannot be told. */
    char *scopes;  /* Separated by spaces. NULL unless a metadata server has named them. */
} Token;

/* Fails with -EHOSTDOWN if nothing answers at the metadata server's address, and with -ENODEV if what answers is not
 * a metadata server or has no service account. Either way the caller clears *ret, which starts zeroed. */
int token_fetch(const Identity *identity, AuthClient *client, Token *ret, char **ret_error);
void token_clear(Token *token);
