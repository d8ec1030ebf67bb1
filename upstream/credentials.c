#include "upstream/credentials.h"

#include "base/log.h"
#include "base/metrics.h"
#include "base/thread.h"
#include "upstream/auth/token.h"

/* The metadata server has a new token only in the last four minutes of the old one. */
#define REFRESH_LEAD (225 * SECOND)
/* Time for a request to reach GCS with its token still valid. */
#define EXPIRY_MARGIN (10 * SECOND)
#define PAUSE_MIN (250 * MILLISECOND)
#define FAILURE_PAUSE_MAX (10 * SECOND)
#define PAUSE_MAX MINUTE
/* After this many rejected tokens in a row, another new one is unlikely to help. */
#define PROMPT_REPLACEMENTS_MAX 3

/* How long requests wait under "auto" for a metadata server that should be there. A new GKE pod's takes some seconds.
 */
#define METADATA_WAIT_MAX (10 * SECOND)

#define ANONYMOUS_ADVICE                                                                                          \
    "only public objects can be read. Run 'gcloud auth application-default login' and restart, attach a service " \
    "account, or set --credentials to a key file or to 'none'"

typedef enum TokenState {
    TOKEN_GOOD, /* The last attempt succeeded, or requests still wait for the first token. */
    TOKEN_FAILING,
    TOKEN_ANONYMOUS,
} TokenState;

struct Credentials {
    Identity *identity;
    AuthClient *client;
    bool is_on_google;
    nsec_t metadata_deadline;
    pthread_t thread; /* Unless the identity is anonymous. */

    Lock lock; /* Guards the rest. */
    pthread_cond_t changed;
    TaskList waiters;
    bool stopping;
    TokenState state;
    bool may_become_anonymous; /* Until the metadata server has given a token. */
    nsec_t next_attempt;       /* Stays in the past while an attempt is under way. */
    unsigned failures;         /* In a row, as are rejections. */
    unsigned rejections;
    char *failure; /* The cause of the last one. */

    bool has_account;
    char *account;
    AccountHandler account_handler;
    void *account_context;

    char *token;
    char *scopes;
    nsec_t obtained_at;
    nsec_t usable_until;
    bool token_was_rejected;
};

/* Doubles with the count. The jitter keeps the nodes of a job from asking in step. */
static nsec_t backoff(unsigned count, nsec_t longest)
{
    nsec_t pause = MIN(PAUSE_MIN << MIN(count - 1, 16), longest);

    return pause - random_u64() % (pause / 4);
}

static void record_account(Credentials *credentials, const char *account)
{
    bool is_first = !credentials->has_account;

    if (!is_first && streq(account ?: "", credentials->account ?: ""))
        return;
    free(credentials->account);
    credentials->account = account ? xstrdup(account) : NULL;
    credentials->has_account = true;
    if (credentials->account_handler)
        credentials->account_handler(credentials->account_context, account, is_first);
}

static void record_token(Credentials *credentials, Token *token, nsec_t asked_at)
{
    metric_count(token_refreshes_total);
    if (credentials->state != TOKEN_GOOD)
        log_info("got an access token for %s", credentials->identity->description);
    if (!credentials->token_was_rejected)
        credentials->rejections = 0;

    record_account(credentials, token->account);
    free(credentials->token);
    credentials->token = TAKE_PTR(token->text);
    free(credentials->scopes);
    credentials->scopes = TAKE_PTR(token->scopes);
    credentials->token_was_rejected = false;
    credentials->obtained_at = asked_at;
    credentials->state = TOKEN_GOOD;
    credentials->may_become_anonymous = false;
    credentials->failures = 0;

    /* Halving what is left keeps the requests few when the server hands out the same token again. */
    nsec_t expiry = asked_at + token->lifetime;
    credentials->usable_until = expiry - MIN(EXPIRY_MARGIN, token->lifetime / 10);
    credentials->next_attempt = MAX(expiry - MIN(REFRESH_LEAD, token->lifetime / 2), clock_now() + PAUSE_MIN);
}

static void record_absence(Credentials *credentials, const char *cause)
{
    if (credentials->state != TOKEN_ANONYMOUS)
        log_warning("no credentials file, and no token from a metadata server (%s): " ANONYMOUS_ADVICE, cause);
    record_account(credentials, ANONYMOUS_ACCOUNT);
    credentials->state = TOKEN_ANONYMOUS;
    credentials->next_attempt = clock_now() + backoff(++credentials->failures, PAUSE_MAX);
}

static void record_failure(Credentials *credentials, const char *cause)
{
    nsec_t now = clock_now();
    nsec_t longest = FAILURE_PAUSE_MAX;

    metric_count(token_failures_total);
    log_every(MINUTE, LOG_WARNING, "cannot get an access token for %s: %s", credentials->identity->description, cause);

    /* Leave room for more attempts before the token at hand runs out. */
    if (credentials->token && now < credentials->usable_until)
        longest = CLAMP((credentials->usable_until - now) / 2, PAUSE_MIN, longest);
    if (credentials->state == TOKEN_ANONYMOUS)
        credentials->failures = 0;
    credentials->state = TOKEN_FAILING;
    free(credentials->failure);
    credentials->failure = xstrdup(cause);
    credentials->next_attempt = now + backoff(++credentials->failures, longest);
}

/* Under "auto", no metadata server has answered yet. Going anonymous would get clients a 401, which they do not retry,
 * so that is left for machines that may have none. */
static void record_silence(Credentials *credentials, const char *cause)
{
    nsec_t now = clock_now();

    if (now < credentials->metadata_deadline && credentials->state != TOKEN_ANONYMOUS) {
        credentials->next_attempt = now + PAUSE_MIN;
    } else if (credentials->is_on_google) {
        _cleanup_free_ char *advised = xasprintf("%s (to do without, set --credentials to 'none')", cause);
        record_failure(credentials, advised);
    } else {
        record_absence(credentials, cause);
    }
}

static void attempt_refresh(Credentials *credentials)
{
    _cleanup_(token_clear) Token token = {0};
    _cleanup_free_ char *cause = NULL;
    nsec_t asked_at = clock_now();

    int r = token_fetch(credentials->identity, credentials->client, &token, &cause);

    LOCK_SCOPE(&credentials->lock);
    if (credentials->stopping)
        return;
    if (r == -EHOSTDOWN && credentials->may_become_anonymous)
        record_silence(credentials, cause);
    else if (r == -ENODEV && credentials->may_become_anonymous)
        record_absence(credentials, cause);
    else if (r < 0)
        record_failure(credentials, cause);
    else if (clock_now() - asked_at > token.lifetime / 10 * 9)
        record_failure(credentials, "the token expired on its way");
    else
        record_token(credentials, &token, asked_at);
    pthread_cond_broadcast(&credentials->changed);
    task_list_post_all(&credentials->waiters);
}

/* Returns false when it is time to stop instead. */
static bool wait_until_due(Credentials *credentials)
{
    LOCK_SCOPE(&credentials->lock);

    for (nsec_t now; !credentials->stopping && (now = clock_now()) < credentials->next_attempt;)
        condition_wait_for(&credentials->changed, &credentials->lock, credentials->next_attempt - now);
    return !credentials->stopping;
}

static void *keep_token_fresh(void *context)
{
    while (wait_until_due(context))
        attempt_refresh(context);
    return NULL;
}

int credentials_open(const char *source, const char *ca_file, Credentials **ret, char **ret_error)
{
    Identity *identity;

    int r = identity_find(source, &identity, ret_error);
    if (r < 0)
        return r;

    Credentials *credentials = xnew(Credentials);
    credentials->identity = identity;
    credentials->client = auth_client_new(ca_file);
    credentials->may_become_anonymous = identity->is_automatic;
    credentials->is_on_google = machine_is_googles();
    if (credentials->is_on_google || metadata_server_is_named())
        credentials->metadata_deadline = clock_now() + METADATA_WAIT_MAX;
    pthread_cond_init(&credentials->changed, NULL);
    STAILQ_INIT(&credentials->waiters);

    if (identity->kind == IDENTITY_ANONYMOUS) {
        credentials->state = TOKEN_ANONYMOUS;
        record_account(credentials, ANONYMOUS_ACCOUNT);
        if (identity->is_automatic)
            log_warning("no credentials file, and NO_GCE_CHECK is set: " ANONYMOUS_ADVICE);
    } else {
        if (identity->account)
            record_account(credentials, identity->account);
        credentials->thread = thread_start("credentials", keep_token_fresh, credentials);
    }
    *ret = credentials;
    return 0;
}

void credentials_stop(Credentials *credentials)
{
    LOCK_SCOPE(&credentials->lock);

    credentials->stopping = true;
    auth_client_interrupt(credentials->client);
    pthread_cond_broadcast(&credentials->changed);
    task_list_post_all(&credentials->waiters);
}

void credentials_free(Credentials *credentials)
{
    if (!credentials)
        return;
    credentials_stop(credentials);
    if (credentials->identity->kind != IDENTITY_ANONYMOUS)
        pthread_join(credentials->thread, NULL);
    pthread_cond_destroy(&credentials->changed);
    auth_client_free(credentials->client);
    identity_free(credentials->identity);
    free(credentials->token);
    free(credentials->failure);
    free(credentials->account);
    free(credentials->scopes);
    free(credentials);
}

int credentials_get(Credentials *credentials, Task *waiter, char **ret)
{
    LOCK_SCOPE(&credentials->lock);
    nsec_t now = clock_now();

    /* The thread's wait does not count time spent suspended. */
    if (now >= credentials->next_attempt)
        pthread_cond_broadcast(&credentials->changed);

    if (credentials->token && now < credentials->usable_until) {
        *ret = xstrdup(credentials->token);
        return 1;
    }
    if (credentials->state == TOKEN_ANONYMOUS) {
        *ret = NULL;
        return 1;
    }
    if (credentials->stopping || (credentials->state == TOKEN_FAILING && now < credentials->next_attempt))
        return -EACCES;
    STAILQ_INSERT_TAIL(&credentials->waiters, waiter, link);
    return 0;
}

void credentials_reject(Credentials *credentials, const char *token)
{
    LOCK_SCOPE(&credentials->lock);
    nsec_t due = clock_now();

    if (!token || !credentials->token || credentials->token_was_rejected || !streq(token, credentials->token))
        return;
    credentials->token_was_rejected = true;

    /* A token that has served for a while shows that new ones do help. */
    if (due - credentials->obtained_at > 2 * PAUSE_MAX)
        credentials->rejections = 0;

    if (++credentials->rejections <= PROMPT_REPLACEMENTS_MAX) {
        free(TAKE_PTR(credentials->token));
    } else {
        /* The token stays in use meanwhile, so that clients get GCS's own answer and do not wait. */
        log_every(MINUTE, LOG_WARNING, "GCS keeps rejecting new tokens of %s; check that the account is enabled",
                  credentials->identity->description);
        due += backoff(credentials->rejections - PROMPT_REPLACEMENTS_MAX, PAUSE_MAX);
    }
    if (credentials->state == TOKEN_GOOD)
        credentials->next_attempt = MIN(credentials->next_attempt, due);
    pthread_cond_broadcast(&credentials->changed);
}

void credentials_watch_account(Credentials *credentials, nsec_t wait, AccountHandler handler, void *context)
{
    LOCK_SCOPE(&credentials->lock);
    nsec_t deadline = clock_now() + wait;

    for (nsec_t now; !credentials->has_account && credentials->failures == 0 && (now = clock_now()) < deadline;)
        condition_wait_for(&credentials->changed, &credentials->lock, deadline - now);
    credentials->account_handler = handler;
    credentials->account_context = context;
    if (credentials->has_account)
        handler(context, credentials->account, true);
}

const char *credentials_describe(const Credentials *credentials)
{
    return credentials->identity->description;
}

const char *credentials_quota_project(const Credentials *credentials)
{
    return credentials->identity->quota_project;
}

bool credentials_are_personal(const Credentials *credentials)
{
    return credentials->identity->is_automatic && credentials->identity->file;
}

bool credentials_are_anonymous(Credentials *credentials)
{
    LOCK_SCOPE(&credentials->lock);

    return credentials->state == TOKEN_ANONYMOUS;
}

char *credentials_failure(Credentials *credentials)
{
    LOCK_SCOPE(&credentials->lock);

    return credentials->state == TOKEN_FAILING ? xstrdup(credentials->failure) : NULL;
}

char *credentials_scopes(Credentials *credentials)
{
    LOCK_SCOPE(&credentials->lock);

    return credentials->scopes ? xstrdup(credentials->scopes) : NULL;
}
