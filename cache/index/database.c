#include "cache/index/database.h"

#include <fcntl.h>
#include <lmdb.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checksum.h"

#define LONGEST_VALUE MIB

struct Database {
    MDB_env *environment;
    MDB_dbi table;
    uint64_t file_size;
    uint64_t live_size;
    _Atomic bool has_faulted;
};

typedef int (*Operation)(Database *database, MDB_txn *transaction, void *arguments);

static _Thread_local sigjmp_buf *volatile escape;
static struct sigaction earlier_actions[NSIG];

static void on_fault(int signal_number)
{
    if (escape)
        siglongjmp(*escape, 1);
    sigaction(signal_number, &earlier_actions[signal_number], NULL);
    raise(signal_number);
}

static void on_failed_assertion(MDB_env *environment, const char *message)
{
    on_fault(SIGSEGV);
}

static void catch_faults(void)
{
    static const int signals[] = {SIGBUS, SIGSEGV, SIGFPE};
    struct sigaction action = {.sa_handler = on_fault, .sa_flags = SA_NODEFER};

    for (size_t i = 0; i < ELEMENTSOF(signals); i++)
        sigaction(signals[i], &action, &earlier_actions[signals[i]]);
}

static int to_errno(int code)
{
    if (code >= 0)
        return -code;
    if (code == MDB_NOTFOUND)
        return -ENOENT;
    return code == MDB_MAP_FULL ? -ENOSPC : -EUCLEAN;
}

static int measure(Database *database, MDB_txn *transaction)
{
    MDB_stat pages;

    int r = to_errno(mdb_stat(transaction, database->table, &pages));
    if (r == 0)
        database->live_size = (pages.ms_branch_pages + pages.ms_leaf_pages + pages.ms_overflow_pages) * pages.ms_psize;
    return r;
}

static int run_transaction(Database *database, unsigned flags, Operation operation, void *arguments)
{
    MDB_txn *transaction;

    int r = to_errno(mdb_txn_begin(database->environment, NULL, flags, &transaction));
    if (r < 0)
        return r;

    r = operation(database, transaction, arguments);
    if (r < 0 || flags == MDB_RDONLY) {
        mdb_txn_abort(transaction);
        return r;
    }
    return to_errno(mdb_txn_commit(transaction));
}

static int transact(Database *database, unsigned flags, Operation operation, void *arguments)
{
    sigjmp_buf here, *outer = escape;

    if (database->has_faulted)
        return -EUCLEAN;
    if (sigsetjmp(here, 0) != 0) {
        escape = outer;
        database->has_faulted = true;
        return -EUCLEAN;
    }
    escape = &here;
    int r = run_transaction(database, flags, operation, arguments);
    escape = outer;
    return r;
}

static void measure_file(Database *database)
{
    struct stat status;
    int fd;

    if (mdb_env_get_fd(database->environment, &fd) == 0 && fstat(fd, &status) == 0)
        database->file_size = (uint64_t)status.st_size;
}

static int open_table(Database *database, MDB_txn *transaction, void *arguments)
{
    int r = to_errno(mdb_dbi_open(transaction, NULL, 0, &database->table));
    return r < 0 ? r : measure(database, transaction);
}

static int open_environment(Database *database, const char *path)
{
    sigjmp_buf here;

    if (sigsetjmp(here, 0) != 0) {
        escape = NULL;
        return -EUCLEAN;
    }
    escape = &here;
    int r = to_errno(
        mdb_env_open(database->environment, path, MDB_NOSUBDIR | MDB_NOSYNC | MDB_NORDAHEAD | MDB_NOTLS, 0600));
    escape = NULL;
    return r;
}

int database_open(const char *path, uint64_t largest_size, unsigned reader_count, Database **ret)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    _cleanup_free_ char *lock_path = xasprintf("%s-lock", path);
    Database *database = xnew(Database);

    pthread_once(&once, catch_faults);
    int r = to_errno(mdb_env_create(&database->environment));
    if (r == 0) {
        mdb_env_set_assert(database->environment, on_failed_assertion);
        mdb_env_set_mapsize(database->environment, largest_size);
        mdb_env_set_maxreaders(database->environment, reader_count);
        r = open_environment(database, path);
    }

    /* The directory's lock keeps other processes out, and a file without a name cannot be damaged. */
    unlink(lock_path);
    if (r == 0)
        r = transact(database, MDB_RDONLY, open_table, NULL);
    if (r < 0) {
        database_close(database);
        return r;
    }
    measure_file(database);
    *ret = database;
    return 0;
}

void database_close(Database *database)
{
    if (!database)
        return;

    /* After a fault a transaction may still hold LMDB's robust mutex, which must stay mapped: keep the environment
     * for ever, and give only the disk space back. */
    int fd;
    if (!database->has_faulted) {
        mdb_env_close(database->environment);
        free(database);
    } else if (mdb_env_get_fd(database->environment, &fd) == 0) {
        static void *_Atomic abandoned;
        void **link = xcalloc(2, sizeof(void *));

        link[0] = database;
        link[1] = atomic_exchange(&abandoned, link);
        while (ftruncate(fd, 0) < 0 && errno == EINTR)
            ;
    }
}

static uint32_t checksum(Slice key, Slice value)
{
    return crc32c(crc32c(0, key.data, key.size), value.data, value.size);
}

static Slice unseal(Slice key, MDB_val stored)
{
    uint32_t expected;

    if (stored.mv_size < sizeof(expected) || stored.mv_size > LONGEST_VALUE || key.size > DATABASE_LONGEST_KEY)
        return (Slice){0};

    Slice value = {stored.mv_data, stored.mv_size - sizeof(expected)};
    memcpy(&expected, (const char *)value.data + value.size, sizeof(expected));
    return checksum(key, value) == expected ? value : (Slice){0};
}

typedef struct Get {
    Slice key;
    Buffer *value;
} Get;

static int get(Database *database, MDB_txn *transaction, void *arguments)
{
    const Get *request = arguments;
    MDB_val key = {request->key.size, (void *)request->key.data}, stored;

    int r = to_errno(mdb_get(transaction, database->table, &key, &stored));
    if (r < 0)
        return r;

    Slice value = unseal(request->key, stored);
    if (!value.data)
        return -EBADMSG;
    buffer_append(request->value, value.data, value.size);
    return 0;
}

int database_get(Database *database, Slice key, Buffer *value)
{
    return transact(database, MDB_RDONLY, get, &(Get){key, value});
}

typedef struct Scan {
    Slice from;
    bool backwards;
    DatabaseVisitor visit;
    void *context;
} Scan;

static int scan(Database *database, MDB_txn *transaction, void *arguments)
{
    const Scan *request = arguments;
    MDB_val key = {request->from.size, (void *)request->from.data}, stored;
    MDB_cursor *cursor;

    int code = mdb_cursor_open(transaction, database->table, &cursor);
    if (code != 0)
        return to_errno(code);

    code = mdb_cursor_get(cursor, &key, &stored, MDB_SET_RANGE);
    if (request->backwards && (code == 0 || code == MDB_NOTFOUND))
        code = mdb_cursor_get(cursor, &key, &stored, code == 0 ? MDB_PREV : MDB_LAST);

    while (code == 0) {
        Slice found = {key.mv_data, key.mv_size};

        if (found.size == 0 || found.size > DATABASE_LONGEST_KEY)
            code = MDB_CORRUPTED;
        else if (request->visit(found, unseal(found, stored), request->context))
            code = mdb_cursor_get(cursor, &key, &stored, request->backwards ? MDB_PREV : MDB_NEXT);
        else
            break;
    }
    mdb_cursor_close(cursor);
    return code == MDB_NOTFOUND ? 0 : to_errno(code);
}

int database_scan(Database *database, Slice from, bool backwards, DatabaseVisitor visit, void *context)
{
    return transact(database, MDB_RDONLY, scan, &(Scan){from, backwards, visit, context});
}

typedef struct Commit {
    const DatabaseChange *changes;
    size_t count;
} Commit;

static int apply(Database *database, MDB_txn *transaction, const DatabaseChange *change)
{
    MDB_val key = {change->key.size, (void *)change->key.data};

    if (!change->value.data) {
        int code = mdb_del(transaction, database->table, &key, NULL);
        return code == MDB_NOTFOUND ? 0 : to_errno(code);
    }

    uint32_t seal = checksum(change->key, change->value);
    MDB_val stored = {change->value.size + sizeof(seal), NULL};
    int r = to_errno(mdb_put(transaction, database->table, &key, &stored, MDB_RESERVE));
    if (r == 0)
        memcpy(mempcpy(stored.mv_data, change->value.data, change->value.size), &seal, sizeof(seal));
    return r;
}

static int commit(Database *database, MDB_txn *transaction, void *arguments)
{
    const Commit *request = arguments;

    for (size_t i = 0; i < request->count; i++) {
        int r = apply(database, transaction, &request->changes[i]);
        if (r < 0)
            return r;
    }
    return measure(database, transaction);
}

int database_commit(Database *database, const DatabaseChange *changes, size_t count)
{
    int r = transact(database, 0, commit, &(Commit){changes, count});

    measure_file(database);
    return r;
}

int database_sync(Database *database)
{
    return database->has_faulted ? -EUCLEAN : to_errno(mdb_env_sync(database->environment, 1));
}

uint64_t database_file_size(const Database *database)
{
    return database->file_size;
}

uint64_t database_live_size(const Database *database)
{
    return database->live_size;
}
