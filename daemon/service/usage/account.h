/* What became of a connection's present request, on its way into the usage counters and the access log.
 * The server tells it of each event, on the worker's loop. The daemon's own routes are left out. */
#pragma once
#include "daemon/service/usage/usage.h"
#include "daemon/settings/settings.h"
#include "protocol/request.h"

/* Where one worker's requests are accounted for. */
typedef struct Accounting {
    const Settings *settings;
    Usage *usage;
    Ledger *ledger;
    struct AccessLog *log; /* Or NULL. */
    size_t worker_number;
} Accounting;

/* A zeroed Account, given its first two members, is ready. */
typedef struct Account {
    const Accounting *accounting;
    SocketAddress peer;
    const char *client; /* A connection belongs to one library, so only its first request is looked at. */
    size_t row;

    struct AccountEntry {
        const Request *request; /* NULL unless one is being accounted for. */
        const char *rule;       /* NULL until the row has been found. */
        int status;             /* 0 until there is a response. */
        Outcome outcome;
        nsec_t started_at, waiting_since, waited;
        uint64_t sent, received;
    } entry;
} Account;

/* The request must last until account_end(). */
void account_begin(Account *account, const Request *request);
void account_end(Account *account, bool is_complete);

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
