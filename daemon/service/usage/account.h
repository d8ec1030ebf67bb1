/* What became of a connection's present request, on its way into the usage counters, its job's, and the access log.
 * The server tells it of each event, on the worker's loop. The daemon's own routes are left out. */
#pragma once
#include "daemon/service/usage/readers.h"
#include "daemon/service/usage/wait_sampler.h"
#include "daemon/settings/settings.h"
#include "protocol/request.h"

/* Where one worker's requests are accounted for. */
typedef struct Accounting {
    const Settings *settings;
    Usage *usage;
    Ledger *ledger;
    WaitSampler *sampler;
    MountReaders *mount_readers;
    struct AccessLog *log; /* Or NULL. */
    size_t worker_number;
} Accounting;

/* Whose a connection is. */
typedef struct Requester {
    SocketAddress peer;
    uid_t user;      /* Or USER_UNKNOWN. */
    uint64_t cgroup; /* As in SocketOwner. */
    JobUsage *job;   /* A reference. */
    bool uses_tls;
} Requester;

static inline Requester requester_copy(const Requester *requester)
{
    job_ref(requester->job);
    return *requester;
}

static inline void requester_clear(Requester *requester)
{
    requester->job = job_unref(requester->job);
}

typedef struct Account {
    const Accounting *accounting;
    Requester requester;
    JobUsage *job;      /* The requester's; or, with a reference, that of the process for which a mount reads. */
    const char *client; /* A connection belongs to one library, so only its first request is looked at. */
    size_t row;

    struct AccountEntry {
        const Request *request; /* NULL unless one is being accounted for. */
        const char *rule;       /* NULL until the row has been found. */
        int status;             /* 0 until there is a response. */
        Outcome outcome;
        nsec_t started_at, waited;
        Wait wait; /* Has a job while it lasts. */
        nsec_t longest_wait;
        WaitCause longest_cause;
        uint64_t sent, received;
    } entry;
} Account;

/* For a connection, or for one call if it carries several at once. Copies the requester, and takes no lock. */
void account_open(Account *account, const Accounting *accounting, const Requester *requester);
void account_close(Account *account);

/* The request must last until account_end(). */
void account_begin(Account *account, const Request *request);
void account_end(Account *account, bool is_complete);

/* What the next wait is for, unless that is a request which has been passed on to GCS. The offset is in the object. */
void account_set_cause(Account *account, WaitCause cause, uint64_t offset);

/* The client has to wait for the daemon, or no longer. */
void account_wait(Account *account);
void account_resume(Account *account);

void account_set_outcome(Account *account, Outcome outcome);
void account_respond(Account *account, int status);

/* Bytes of the request's body, and of the response's. */
void account_receive(Account *account, uint64_t bytes);
void account_send(Account *account, uint64_t bytes);

/* Where an object's bytes came from. After account_respond(). */
void account_serve(Account *account, Tier tier, uint64_t bytes);

/* The client has begun to get a block, which the hash tells from all others. */
void account_note_block(Account *account, uint64_t hash, uint32_t size);
