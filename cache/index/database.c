#include "cache/index/database.h"

#include <fcntl.h>
#include <lmdb.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checksum.h"
#include "cache/index/audit.h"
#include "cache/index/layout.h"
#include "cache/index/residency.h"

#define VECTOR_BYTES 64

typedef uint32_t Checksum; /* The CRC32C of a key and its value, stored behind the value. */

struct Database {
    MDB_env *environment;
    MDB_dbi table;
    int fd;
    void *mapping; /* Our own, since LMDB does not say where its is. */
    uint64_t largest_size;
    uint64_t file_size;
    uint64_t live_size;
    _Atomic bool has_faulted;
    bool faulted_while_writing;
    struct Database *next_abandoned;
};

/* A transaction holds all that must be released, so that it can still be found after a fault. */
typedef struct Transaction {
    Database *database;
    MDB_txn *handle;
    MDB_cursor *cursor;
    Buffer record;
} Transaction;

typedef int (*Operation)(Transaction *transaction, void *arguments);

/* The fault guard. A damaged file makes LMDB fault anywhere, and makes us fault where we copy from its map. Those two
 * jump back to guard(). Any other fault is a bug of ours, and must end the process. */
typedef struct Addresses {
    uintptr_t start, size;
} Addresses;

static _Thread_local sigjmp_buf *volatile recovery_point;
static _Thread_local Addresses recoverable; /* Where a fault is blamed on the file just now. */
static struct sigaction earlier_actions[NSIG];

static void set_recoverable(Addresses addresses)
{
    atomic_signal_fence(memory_order_seq_cst);
    recoverable = addresses;
    atomic_signal_fence(memory_order_seq_cst);
}

/* Makes a call of LMDB's that reads the file, and yields its code. */
#define IN_LMDB(call)                                 \
    ({                                                \
        set_recoverable((Addresses){0, UINTPTR_MAX}); \
        int code_ = (call);                           \
        set_recoverable((Addresses){0});              \
        code_;                                        \
    })

/* The range is rounded out, since memcpy() may load whole aligned vectors. */
static void *copy_from_map(void *to, const void *from, size_t size)
{
    uintptr_t start = ROUND_DOWN((uintptr_t)from, VECTOR_BYTES);

    set_recoverable((Addresses){start, ROUND_UP((uintptr_t)from + size, VECTOR_BYTES) - start});
    memcpy(to, from, size);
    set_recoverable((Addresses){0});
    return to;
}

static void on_fault(int signal_number, siginfo_t *info, void *context)
{
    bool is_sent = info->si_code <= 0; /* By kill() or the like. */

    /* Restoring the signal mask here spares every transaction the system call that would save it. */
    if (recovery_point && !is_sent && (uintptr_t)info->si_addr - recoverable.start < recoverable.size) {
        pthread_sigmask(SIG_SETMASK, &((ucontext_t *)context)->uc_sigmask, NULL);
        siglongjmp(*recovery_point, 1);
    }

    /* Hand the signal to its earlier handler. A real fault comes again by itself, with its address, on return. */
    sigaction(signal_number, &earlier_actions[signal_number], NULL);
    if (is_sent)
        raise(signal_number);
}

static void on_failed_assertion(MDB_env *environment, const char *message)
{
    if (recovery_point)
        siglongjmp(*recovery_point, 1);
}

static void catch_faults(void)
{
    static const int signals[] = {SIGBUS, SIGSEGV, SIGFPE};
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, earlier;

    for (size_t i = 0; i < ELEMENTSOF(signals); i++)
        if (sigaction(signals[i], &action, &earlier) == 0 && earlier.sa_sigaction != on_fault)
            earlier_actions[signals[i]] = earlier;
}

static int to_errno(int code)
{
    if (code >= 0)
        return -code;
    if (code == MDB_NOTFOUND)
        return -ENOENT;
    return code == MDB_MAP_FULL ? -ENOSPC : -EUCLEAN;
}

/* Returns -EFAULT if the file makes the operation fault. */
static int guard(Operation operation, Transaction *transaction, void *arguments)
{
    sigjmp_buf here, *outer = recovery_point;

    if (sigsetjmp(here, 0) != 0) {
        set_recoverable((Addresses){0});
        recovery_point = outer;
        return -EFAULT;
    }
    recovery_point = &here;
    int r = operation(transaction, arguments);
    recovery_point = outer;
    return r;
}

static int begin(Transaction *transaction, void *flags)
{
    MDB_env *environment = transaction->database->environment;

    /* Touch the file's header first. If it is gone, the fault then comes before anything is allocated or locked. */
    IN_LMDB(mdb_env_info(environment, &(MDB_envinfo){0}));
    return to_errno(IN_LMDB(mdb_txn_begin(environment, NULL, *(unsigned *)flags, &transaction->handle)));
}

static int transact(Database *database, unsigned flags, Operation operation, void *arguments)
{
    Transaction transaction = {.database = database};

    if (database->has_faulted)
        return -EUCLEAN;

    int r = guard(begin, &transaction, &flags);
    if (r == 0)
        r = guard(operation, &transaction, arguments);
    buffer_clear(&transaction.record);
    if (r == -EFAULT)
        database->has_faulted = true;
    if (r == -EFAULT && flags != MDB_RDONLY) {
        database->faulted_while_writing = true;
        return -EUCLEAN;
    }

    if (transaction.cursor)
        mdb_cursor_close(transaction.cursor);
    if (transaction.handle)
        mdb_txn_abort(transaction.handle);
    return r == -EFAULT ? -EUCLEAN : r;
}

static int measure(Transaction *transaction, uint64_t *ret)
{
    MDB_stat pages;

    int r = to_errno(IN_LMDB(mdb_stat(transaction->handle, transaction->database->table, &pages)));
    if (r == 0)
        *ret = (pages.ms_branch_pages + pages.ms_leaf_pages + pages.ms_overflow_pages) * pages.ms_psize;
    return r;
}

static void measure_file(Database *database)
{
    struct stat status;

    if (fstat(database->fd, &status) == 0)
        database->file_size = (uint64_t)status.st_size;
}

typedef struct Commit {
    const DatabaseChange *changes;
    size_t count;
} Commit;

static int audit(Transaction *transaction, void *arguments)
{
    const Database *database = transaction->database;
    const Commit *request = arguments;
    Snapshot snapshot = {database->fd, mdb_txn_id(transaction->handle), database->largest_size};

    return audit_passes(&snapshot, request->changes, request->count) ? 0 : -EUCLEAN;
}

static int open_table(Transaction *transaction, void *arguments)
{
    Database *database = transaction->database;

    int r = audit(transaction, &(Commit){0});
    if (r == 0)
        r = to_errno(IN_LMDB(mdb_dbi_open(transaction->handle, NULL, 0, &database->table)));
    return r < 0 ? r : measure(transaction, &database->live_size);
}

static int open_environment(Transaction *transaction, void *path)
{
    Database *database = transaction->database;
    unsigned flags = MDB_NOSUBDIR | MDB_NOSYNC | MDB_NORDAHEAD | MDB_NOTLS;

    int r = to_errno(IN_LMDB(mdb_env_open(database->environment, path, flags, 0600)));
    return r < 0 ? r : to_errno(mdb_env_get_fd(database->environment, &database->fd));
}

/* Opens the environment with LMDB's lock file in RAM, by way of a symbolic link. On a failing disk that mapped file
 * would fault a thread that holds one of its mutexes, and so hang the others. No other process needs the file, since
 * the directory's lock keeps them out. */
static int open_with_locks_in_ram(Database *database, const char *path)
{
    _cleanup_(closep) int fd = memfd_create("gcscache-index-locks", MFD_CLOEXEC);
    _cleanup_free_ char *target = xasprintf("/proc/self/fd/%d", fd);
    _cleanup_free_ char *lock_path = xasprintf("%s-lock", path);

    unlink(lock_path);
    if (access(target, W_OK) == 0 && symlink(target, lock_path) < 0 && errno != EPERM && errno != EOPNOTSUPP)
        return -errno;

    int r = guard(open_environment, &(Transaction){.database = database}, (void *)path);
    unlink(lock_path);
    return r == -EFAULT ? -EUCLEAN : r;
}

static int map_file(Database *database)
{
    void *mapping = mmap(NULL, database->largest_size, PROT_READ, MAP_SHARED, database->fd, 0);

    if (mapping == MAP_FAILED)
        return -errno;
    database->mapping = mapping;
    madvise(mapping, database->largest_size, MADV_RANDOM);
    posix_fadvise(database->fd, 0, 0, POSIX_FADV_RANDOM);
    return 0;
}

int database_open(const char *path, uint64_t largest_size, unsigned reader_count, Database **ret)
{
    Database *database = xnew(Database);

    catch_faults();
    database->largest_size = largest_size;
    int r = to_errno(mdb_env_create(&database->environment));
    if (r == 0) {
        mdb_env_set_assert(database->environment, on_failed_assertion);
        mdb_env_set_mapsize(database->environment, largest_size);
        mdb_env_set_maxreaders(database->environment, reader_count);
        r = open_with_locks_in_ram(database, path);
    }
    if (r == 0)
        r = transact(database, MDB_RDONLY, open_table, NULL);
    if (r == 0)
        r = map_file(database);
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
    static Database *_Atomic abandoned;

    if (!database)
        return;
    if (database->mapping)
        munmap(database->mapping, database->largest_size);
    if (!database->faulted_while_writing) {
        mdb_env_close(database->environment);
        free(database);
        return;
    }

    /* After a fault in a commit, free only the disk space. The writer still holds LMDB's robust mutex, which must stay
     * mapped. */
    while (ftruncate(database->fd, 0) < 0 && errno == EINTR)
        ;
    database->next_abandoned = atomic_exchange(&abandoned, database);
}

static Checksum checksum_of(Slice key, Slice value)
{
    return crc32c(crc32c(0, key.data, key.size), value.data, value.size);
}

/* Appends the value if it matches its checksum. The copy is what is checked, since the file can change at any time. */
static bool copy_checked(Slice key, MDB_val stored, Buffer *out)
{
    size_t start = out->size;
    Checksum checksum;

    if (stored.mv_size < sizeof(checksum) || stored.mv_size > DATABASE_VALUE_MAX + sizeof(checksum))
        return false;

    size_t size = stored.mv_size - sizeof(checksum);
    copy_from_map(&checksum, (const char *)stored.mv_data + size, sizeof(checksum));
    copy_from_map(buffer_extend(out, size), stored.mv_data, size);
    if (checksum_of(key, (Slice){out->data + start, size}) == checksum)
        return true;
    out->size = start;
    out->data[start] = '\0';
    return false;
}

typedef struct Get {
    Slice key;
    Buffer *value;
} Get;

static int get(Transaction *transaction, void *arguments)
{
    const Get *request = arguments;
    MDB_val key = {request->key.size, (void *)request->key.data}, stored = {0};

    int r = to_errno(IN_LMDB(mdb_get(transaction->handle, transaction->database->table, &key, &stored)));
    return r == 0 && !copy_checked(request->key, stored, request->value) ? -EBADMSG : r;
}

int database_get(Database *database, Slice key, Buffer *value)
{
    return transact(database, MDB_RDONLY, get, &(Get){key, value});
}

typedef struct PageSearch {
    Slice key;
    uint64_t offset;
} PageSearch;

static int search_pages(Transaction *transaction, void *arguments)
{
    const Database *database = transaction->database;
    PageSearch *search = arguments;

    set_recoverable((Addresses){(uintptr_t)database->mapping, database->largest_size});
    search->offset = residency_find_absent_page((Slice){database->mapping, database->largest_size}, search->key);
    set_recoverable((Addresses){0});
    return 0;
}

bool database_find_absent_page(Database *database, Slice key, AbsentPage *ret)
{
    PageSearch search = {.key = key};

    if (guard(search_pages, &(Transaction){.database = database}, &search) < 0 || search.offset == 0)
        return false;
    *ret = (AbsentPage){fcntl(database->fd, F_DUPFD_CLOEXEC, 0), search.offset};
    return ret->fd >= 0;
}

typedef struct Scan {
    Slice from;
    bool backwards;
    DatabaseVisitor visit;
    void *context;
} Scan;

static int seek(MDB_cursor *cursor, const Scan *request, MDB_val *key, MDB_val *stored)
{
    *key = (MDB_val){request->from.size, (void *)request->from.data};

    int code = IN_LMDB(mdb_cursor_get(cursor, key, stored, key->mv_size > 0 ? MDB_SET_RANGE : MDB_FIRST));
    if (request->backwards && (code == 0 || code == MDB_NOTFOUND))
        code = IN_LMDB(mdb_cursor_get(cursor, key, stored, code == 0 ? MDB_PREV : MDB_LAST));
    return code;
}

static int scan(Transaction *transaction, void *arguments)
{
    const Scan *request = arguments;
    char keys[2][DATABASE_KEY_MAX];
    Slice previous = request->from.size > 0 ? request->from : (Slice){"", 0};
    Buffer *record = &transaction->record;
    MDB_val key, stored = {0};

    int code = IN_LMDB(mdb_cursor_open(transaction->handle, transaction->database->table, &transaction->cursor));
    if (code == 0)
        code = seek(transaction->cursor, request, &key, &stored);

    for (size_t count = 0; code == 0; count++) {
        if (key.mv_size == 0 || key.mv_size > DATABASE_KEY_MAX)
            return -EUCLEAN;

        /* Demand that keys come in order. A damaged branch can lead back to earlier ones, and a scan in steps would
         * then never finish. */
        Slice found = {copy_from_map(keys[count % 2], key.mv_data, key.mv_size), key.mv_size};
        int order = compare_keys(found, previous);
        if (request->backwards ? order >= 0 : order < 0 || (order == 0 && count > 0))
            return -EUCLEAN;
        previous = found;

        record->size = 0;
        bool is_whole = copy_checked(found, stored, record);
        if (!request->visit(found, (Slice){is_whole ? record->data : NULL, record->size}, request->context))
            return 0;
        code = IN_LMDB(mdb_cursor_get(transaction->cursor, &key, &stored, request->backwards ? MDB_PREV : MDB_NEXT));
    }
    return code == MDB_NOTFOUND ? 0 : to_errno(code);
}

int database_scan(Database *database, Slice from, bool backwards, DatabaseVisitor visit, void *context)
{
    return transact(database, MDB_RDONLY, scan, &(Scan){from, backwards, visit, context});
}

static int apply(Transaction *transaction, const DatabaseChange *change)
{
    MDB_dbi table = transaction->database->table;
    MDB_val key = {change->key.size, (void *)change->key.data};

    if (!change->value.data) {
        int code = IN_LMDB(mdb_del(transaction->handle, table, &key, NULL));
        return code == MDB_NOTFOUND ? 0 : to_errno(code);
    }

    Checksum checksum = checksum_of(change->key, change->value);
    MDB_val stored = {change->value.size + sizeof(checksum), NULL};
    int r = to_errno(IN_LMDB(mdb_put(transaction->handle, table, &key, &stored, MDB_RESERVE)));
    if (r == 0)
        memcpy(mempcpy(stored.mv_data, change->value.data, change->value.size), &checksum, sizeof(checksum));
    return r;
}

static int commit(Transaction *transaction, void *arguments)
{
    const Commit *request = arguments;
    uint64_t live_size = 0;
    int r = 0;

    for (size_t i = 0; i < request->count && r == 0; i++)
        r = apply(transaction, &request->changes[i]);
    if (r == 0)
        r = measure(transaction, &live_size);
    if (r == 0)
        r = to_errno(IN_LMDB(mdb_txn_commit(TAKE_PTR(transaction->handle))));
    if (r == 0)
        transaction->database->live_size = live_size;
    return r;
}

int database_commit(Database *database, const DatabaseChange *changes, size_t count)
{
    Commit request = {changes, count};

    int r = transact(database, MDB_RDONLY, audit, &request);
    if (r == 0)
        r = transact(database, 0, commit, &request);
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
