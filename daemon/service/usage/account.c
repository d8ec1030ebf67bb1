#include "daemon/service/usage/account.h"

#include "base/metrics.h"
#include "daemon/service/usage/access_log.h"

/* A request that neither waits nor moves more than this ends about when it began, which saves a look at the clock. */
#define LONG_TRANSFER_BYTES MIB

static const char client_mount[] = "mount";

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
        {"gcscache-mount", client_mount},
        {"gcscache", "gcscache"},
        {"curl/", "curl"},
    };

    for (size_t i = 0; user_agent && i < ELEMENTSOF(clients); i++)
        if (strstr(user_agent, clients[i].mark))
            return clients[i].name;
    return LABEL_OTHER;
}

void account_open(Account *account, const Accounting *accounting, const Requester *requester)
{
    *account = (Account){.accounting = accounting, .requester = requester_copy(requester), .job = requester->job};
}

static void set_job(Account *account, JobUsage *job)
{
    if (job == account->job)
        return;
    if (account->job != account->requester.job)
        job_unref(account->job);
    account->job = job == account->requester.job ? job : job_ref(job);
}

/* NULL if the mount reads for itself, or is not believed. */
static JobUsage *job_behind_mount(const Account *account, const Request *request)
{
    const char *reader = request_header(request, READER_HEADER);

    return reader ? mount_readers_find(account->accounting->mount_readers, reader, account->requester.user) : NULL;
}

void account_close(Account *account)
{
    assert(!account->entry.request);
    requester_clear(&account->requester);
}

static WaitCause usual_cause(const Request *request)
{
    return request->only_reads ? WAIT_FORWARDED : WAIT_UPLOAD;
}

void account_begin(Account *account, const Request *request)
{
    if (request->kind == REQUEST_OWN)
        return;

    nsec_t now = clock_now();
    if (!account->client)
        account->client = name_client(request_header(request, "User-Agent"));

    JobUsage *reader = account->client == client_mount ? job_behind_mount(account, request) : NULL;
    if (reader)
        set_job(account, reader);
    job_note_request(account->job, account->accounting->worker_number, account->client, now);
    account->entry = (struct AccountEntry){
        .request = request,
        .outcome = request->only_reads ? OUTCOME_FORWARDED : OUTCOME_WRITE,
        .started_at = now,
        .wait.cause = usual_cause(request),
    };
}

static JobLedger *job_ledger(const Account *account)
{
    return &account->job->ledgers[account->accounting->worker_number];
}

static void add(const Account *account, Column column, uint64_t amount)
{
    ledger_add(account->accounting->ledger, account->row, column, amount);
    counter_add(&job_ledger(account)->columns[column], amount);
}

static void add_wait(const Account *account, nsec_t time)
{
    add(account, account->entry.request->only_reads ? COLUMN_WAITED : COLUMN_UPLOAD_WAITED, time);
}

/* The object's name, or as much of its start as the request's head has. */
static const char *name_or_prefix(const Request *request)
{
    return request->name ?: request_query(request, "prefix") ?: request_query(request, "name") ?: request->session_name ?: "";
}

/* Until GCS has accepted a request, its bucket may be a mistake. */
static void find_row(Account *account)
{
    struct AccountEntry *entry = &account->entry;
    const Request *request = entry->request;
    _cleanup_free_ char *listed = NULL;

    if (!request->key && request->bucket)
        listed = xasprintf("%s/%s", request->bucket, name_or_prefix(request));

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
    add_wait(account, entry->waited);
}

void account_set_cause(Account *account, WaitCause cause, uint64_t offset)
{
    if (!account->entry.wait.job)
        account->entry.wait = (Wait){.cause = cause, .offset = offset};
}

void account_wait(Account *account)
{
    const Request *request = account->entry.request;
    Wait *wait = &account->entry.wait;

    if (!request || wait->job)
        return;
    *wait =
        (Wait){account->job, wait->cause, request->bucket, name_or_prefix(request), wait->offset, .since = clock_now()};
    wait_begin(account->accounting->sampler, account->accounting->worker_number, wait);
}

void account_resume(Account *account)
{
    const Accounting *accounting = account->accounting;
    struct AccountEntry *entry = &account->entry;

    if (!entry->wait.job)
        return;
    wait_end(accounting->sampler, accounting->worker_number, &entry->wait);

    nsec_t waited = clock_now() - entry->wait.since;
    if (accounting->log && waited > entry->longest_wait) {
        entry->longest_wait = waited;
        entry->longest_cause = wait_cause(accounting->sampler, &entry->wait);
    }
    entry->wait = (Wait){.cause = usual_cause(entry->request)};
    entry->waited += waited;
    if (entry->status != 0)
        add_wait(account, waited);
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
    if (tier == TIER_PEER && bytes > 0 && account->entry.longest_cause == WAIT_GCS)
        account->entry.longest_cause = WAIT_PEER;
}

void account_note_block(Account *account, uint64_t hash, uint32_t size)
{
    footprint_add(&account->job->footprint, hash, size);
}

void account_end(Account *account, bool is_complete)
{
    struct AccountEntry *entry = &account->entry;
    AccessLog *log = account->accounting->log;

    if (!entry->request)
        return;
    account_resume(account);
    if (entry->sent + entry->received > LONG_TRANSFER_BYTES || entry->waited > 0)
        atomic_store_explicit(&job_ledger(account)->active_at, clock_now(), memory_order_relaxed);
    if (entry->status == 0) {
        /* The client left before its answer. */
        entry->outcome = entry->request->only_reads ? OUTCOME_MISS : OUTCOME_WRITE;
        count_request(account);
    }
    if (log)
        access_log_add(log, account->accounting->worker_number, account, is_complete);
    *entry = (struct AccountEntry){0};
    set_job(account, account->requester.job);
}
