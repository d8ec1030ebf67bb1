#include "upstream/peer/secrets.h"

#include <ctype.h>

#include "upstream/peer/lines.h"

#define REMEDY "make one with `openssl rand -hex 32`"

static char *add_secret(void *context, char *line)
{
    PeerSecrets *secrets = context;
    size_t length = strlen(line);

    /* Otherwise a heading would be accepted as a secret, and one that is easy to guess. */
    for (size_t i = 0; i < length; i++)
        if (!isgraph((unsigned char)line[i]))
            return xstrdup("a secret is one word of ASCII, and a comment begins with #; " REMEDY);
    if (length < PEER_SECRET_LENGTH_MIN || length > PEER_SECRET_LENGTH_MAX)
        return xasprintf("a secret has %d to %d characters; " REMEDY, PEER_SECRET_LENGTH_MIN, PEER_SECRET_LENGTH_MAX);
    if (secrets->count == PEER_SECRETS_MAX)
        return xasprintf("there can be at most %d secrets; remove the old ones", PEER_SECRETS_MAX);
    memcpy(secrets->items[secrets->count++], line, length);
    return NULL;
}

char *peer_secrets_read(const char *path, PeerSecrets *ret)
{
    PeerSecrets secrets = {0};
    char *fault = lines_read(path, add_secret, &secrets);

    if (fault)
        return fault;
    if (secrets.count == 0)
        return xasprintf("%s holds no secret; " REMEDY, path);
    *ret = secrets;
    return NULL;
}
