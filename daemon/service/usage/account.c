#include "daemon/service/usage/account.h"

#include "base/metrics.h"
#include "daemon/service/usage/access_log.h"

/* A tool names the library that it is built on too, so tools come first. */
static const char *name_client(const char *user_agent)
{
    static const struct {
        const char *mark, *name;
    } clients[] = {
        {"gcsfuse", "gcsfuse"},
        {"gcsfs", "gcsfs"},
        {"tensorstore", "tensorstore"},
        {"rclone", "rclone"},
        {"google-cloud-sdk", "gcloud"},
        {"object_store", "object_store"},
        {"obstore", "object_store"},
        {"polars", "object_store"},
        {"gcloud-python", "python"},
        {"gl-python", "python"},
        {"gcloud-golang", "go"},
        {"gcloud-node", "node"},
        {"gcloud-java", "java"},
        {"gcloud-cpp", "cpp"},
        {"gl-cpp", "cpp"},
        {"gcscache", "gcscache"},
        {"curl/", "curl"},
    };

    for (size_t i = 0; user_agent && i < ELEMENTSOF(clients); i++)
        if (strstr(user_agent, clients[i].mark))
            return clients[i].name;
    return LABEL_OTHER;
}

void account_begin(Account *account, const Request *request)
{
    if (request->kind == REQUEST_OWN)
        return;
    if (!account->client)
        account->client = name_client(request_header(request, "User-Agent"));
    account->entry = (struct AccountEntry){
        .request = request,
        .outcome = request->only_reads ? OUTCOME_FORWARDED : OUTCOME_WRITE,
        .started_at = clock_now(),
    };
}

static void add(const Account *account, Column column, uint64_t amount)
{
    ledger_add(account->accounting->ledger, account->row, column, amount);
}

/* Until GCS has accepted a request, its bucket may be a mistake. */
static void find_row(Account *account)
{
    struct AccountEntry *entry = &account->entry;
    const Request *request = entry->request;
    _cleanup_free_ char *listed = NULL;

    if (!request->key && request->bucket)
        listed = xasprintf("%s/%s", request->bucket,
                           request_query(request, "prefix") ?: request_query(request, "name") ?: request->session_name ?: "");

    const Rule *rule = request->bucket ? settings_rule(account->accounting->settings, request->key ?: listed) : NULL;
    entry->rule = rule ? rule->name : LABEL_NONE;

    Labels labels = {request->bucket ?: LABEL_NONE, entry->rule, account->client};
    account->row =
        usage_find_row(account->accounting->usage, &labels, account->row, entry->status == 0 || entry->status >= 400);
}

/* Once its outcome is known. Bytes and later waits are added as they come, so a long transfer shows while it lasts. */
static void count_request(Account *account)
{
    const struct AccountEntry *entry = &account->entry;

    find_row(account);
    add(account, COLUMN_REQUESTS + entry->outcome, 1);
    if (entry->request->only_reads)
        add(account, COLUMN_WAITED, entry->waited);
}

void account_wait(Account *account)
{
    account->entry.waiting_since = clock_now();
}

void account_resume(Account *account)
{
    struct AccountEntry *entry = &account->entry;

    if (!entry->request)
        return;

    nsec_t waited = clock_now() - entry->waiting_since;
    entry->waited += waited;
    if (entry->status != 0 && entry->request->only_reads)
        add(account, COLUMN_WAITED, waited);
}

void account_set_outcome(Account *account, Outcome outcome)
{
    account->entry.outcome = outcome;
}

/* These three are answers that clients ask for on purpose. */
static bool is_error(int status)
{
    return status >= 400 && status != 404 && status != 412 && status != 416;
}

void account_respond(Account *account, int status)
{
    struct AccountEntry *entry = &account->entry;

    if (!entry->request)
        return;
    entry->status = status;
    if (is_error(status))
        entry->outcome = OUTCOME_ERROR;
    if (status >= 500)
        metric_count(requests_failed_total);
    count_request(account);

    if (entry->outcome < TIMED_OUTCOMES)
        ledger_add_latency(account->accounting->ledger, entry->outcome, clock_now() - entry->started_at);
    if (entry->outcome < OUTCOME_FORWARDED)
        metric_add_to(
            entry->request->kind == REQUEST_LISTING ? METRIC_answered_listings_total : METRIC_answered_gets_total, 1);
}

void account_receive(Account *account, uint64_t bytes)
{
    struct AccountEntry *entry = &account->entry;

    entry->received += bytes;
    if (!entry->request || entry->request->only_reads)
        return;
    if (!entry->rule)
        find_row(account);
    add(account, COLUMN_UPLOADED, bytes);
}

void account_send(Account *account, uint64_t bytes)
{
    struct AccountEntry *entry = &account->entry;

    entry->sent += bytes;
    if (entry->status != 0 && entry->outcome == OUTCOME_FORWARDED && entry->status < 300 &&
        entry->request->kind == REQUEST_MEDIA)
        account_serve(account, TIER_FORWARDED, bytes);
}

void account_serve(Account *account, Tier tier, uint64_t bytes)
{
    add(account, COLUMN_SERVED + tier, bytes);
}

void account_end(Account *account, bool is_complete)
{
    struct AccountEntry *entry = &account->entry;
    AccessLog *log = account->accounting->log;

    if (!entry->request)
        return;
    if (entry->status == 0) {
        /* The client left before its answer. */
        entry->outcome = entry->request->only_reads ? OUTCOME_MISS : OUTCOME_WRITE;
        count_request(account);
    }
    if (log)
        access_log_add(log, account->accounting->worker_number, account, is_complete);
    *entry = (struct AccountEntry){0};
}
