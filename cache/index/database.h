/* One LMDB file of ordered keys and checksummed values. The only user of LMDB.
 *
 * LMDB trusts its file, and faults or aborts on a damaged one. Here that returns -EUCLEAN instead, after which the
 * database is good for nothing but database_close(). A fault in our own code, a visitor included, still ends the
 * process. Any thread may read, and one may write. */
#pragma once
#include "base/buffer.h"

#define DATABASE_KEY_MAX 511
#define DATABASE_VALUE_MAX MIB

typedef struct Database Database;

typedef struct DatabaseChange {
    Slice key;
    Slice value; /* Without data, the key is deleted. */
} DatabaseChange;

/* Reading a byte there brings the page into RAM. The descriptor is the caller's, and may outlast the database. */
typedef struct AbsentPage {
    int fd;
    uint64_t offset;
} AbsentPage;

/* Returns whether to go on. A value that fails its checksum comes without data. Must take no lock. */
typedef bool (*DatabaseVisitor)(Slice key, Slice value, void *context);

int database_open(const char *path, uint64_t largest_size, unsigned reader_count, Database **ret);
void database_close(Database *database); /* Accepts NULL. */

/* Appends the value. -ENOENT if there is none, -EBADMSG if it fails its checksum. */
int database_get(Database *database, Slice key, Buffer *value);

/* Finds the first page for which a get of the key would wait on the disk. Does not wait itself. */
bool database_find_absent_page(Database *database, Slice key, AbsentPage *ret);

/* Visits the keys from `from` on, or those before it in reverse. */
int database_scan(Database *database, Slice from, bool backwards, DatabaseVisitor visit, void *context);

/* All or nothing; survives a kill at once, and a crash of the host after database_sync(). */
int database_commit(Database *database, const DatabaseChange *changes, size_t count);
int database_sync(Database *database);

/* For the writer. The file never shrinks, but reuses the pages that are not live. */
uint64_t database_file_size(const Database *database);
uint64_t database_live_size(const Database *database);
