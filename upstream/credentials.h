/* The daemon's own identity: finds it, and keeps a fresh access token on a thread of its own, one refresh at a time.
 * Thread-safe. No token, key or assertion reaches a log or an error message. */
#pragma once
#include "base/loop.h"

typedef struct Credentials Credentials;

/* source is "auto", "metadata", "none" or the path of a file; ca_file may be NULL. Does not wait for the network.
 * On failure, *ret_error is one line that names the cause and the fix. Call upstream_initialize() first, and block
 * the signals that the thread must not take. */
int credentials_open(const char *source, const char *ca_file, Credentials **ret, char **ret_error);

/* Ends the refreshing: waiting and later calls of credentials_get() fail unless a valid token is at hand. */
void credentials_stop(Credentials *credentials);
void credentials_free(Credentials *credentials);

/* Returns 1 with a copy of a valid token in *ret, or with NULL there if the daemon is anonymous.
 * Returns 0 if a token is on its way: the waiter is then posted once, and should call again.
 * Returns -EACCES if the last attempt failed and the next one is not due yet. */
int credentials_get(Credentials *credentials, Task *waiter, char **ret);

/* GCS has answered 401 to this token. Does nothing if it has been replaced already. */
void credentials_reject(Credentials *credentials, const char *token);

/* The account is text that differs whenever the tokens' rights may, and holds no secret. It is NULL if the credentials
 * do not tell one account from another. The call comes before any token of that account is handed out, on any thread
 * and under the credentials' lock, and never after credentials_stop(). */
typedef void (*AccountHandler)(void *context, const char *account, bool is_first);
#define ANONYMOUS_ACCOUNT "anonymous"

/* Has the one handler called when the account becomes known, or now if it is, and whenever it changes.
 * Returns once it is known, the first attempt to get a token has failed, or the wait is over. */
void credentials_watch_account(Credentials *credentials, nsec_t wait, AccountHandler handler, void *context);

/* Names the identity for people, without secrets. Several accounts may have one description. */
const char *credentials_describe(const Credentials *credentials);

/* The project to send as x-goog-user-project, or NULL. */
const char *credentials_quota_project(const Credentials *credentials);

/* Whether "auto" found a login or a key, which is a person's and is not lent to other Unix users. */
bool credentials_are_personal(const Credentials *credentials);

bool credentials_are_anonymous(Credentials *credentials);

/* Why the last attempt to get a token failed, or NULL if it did not. The caller frees it. */
char *credentials_failure(Credentials *credentials);

/* The VM's access scopes, separated by spaces, or NULL if no metadata server has named any. The caller frees it. */
char *credentials_scopes(Credentials *credentials);
