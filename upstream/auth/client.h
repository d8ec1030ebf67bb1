/* Blocking HTTP requests to token servers, for one thread. Only auth_client_interrupt() may be called by another. */
#pragma once
#include "base/buffer.h"
#include "base/clock.h"

typedef struct AuthClient AuthClient;

typedef struct AuthRequest {
    const char *url;
    const char *body;           /* NULL for a GET. A form, unless a header says otherwise. */
    const char *const *headers; /* NULL, or lines up to a NULL. */
    bool is_link_local;         /* Goes through no proxy, and connects at once or not at all. */
} AuthRequest;

typedef struct AuthReply {
    long status; /* 0 if there was no reply. */
    bool from_metadata_server;
    Buffer body;
} AuthReply;

/* ca_file may be NULL. */
AuthClient *auth_client_new(const char *ca_file);
void auth_client_free(AuthClient *client);

/* Fails the request under way, and all later ones. */
void auth_client_interrupt(AuthClient *client);

/* Succeeds only on a 200. *ret_error names the host and the cause, and quotes neither the request nor the reply. */
int auth_client_send(AuthClient *client, const AuthRequest *request, AuthReply *reply, char **ret_error);
void auth_reply_clear(AuthReply *reply);

void form_append(Buffer *form, const char *name, const char *value);
