/* What tests of files and threads share: a directory for each test, repeatable randomness, and waiting. */
#pragma once
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/clock.h"
#include "tests/unit/unit.h"

/* The limit only ends a test that has already failed. */
#define assert_eventually(condition)                                                \
    for (nsec_t give_up_at = clock_now() + 60 * SECOND; !(condition); usleep(1000)) \
    assert_true(clock_now() < give_up_at)

/* The test runs in a new, empty working directory. */
#define scratch_test(function) cmocka_unit_test_setup_teardown(function, scratch_enter, scratch_leave)

static inline int scratch_enter(void **state)
{
    const char *parent = getenv("TMPDIR");

    *state = xasprintf("%s/gcscache-unit-XXXXXX", parent ? parent : "/tmp");
    return mkdtemp(*state) ? chdir(*state) : -1;
}

static inline int scratch_remove(const char *path, const struct stat *status, int type, struct FTW *position)
{
    return remove(path);
}

static inline int scratch_leave(void **state)
{
    _cleanup_free_ char *path = *state;

    return chdir("/") < 0 ? -1 : nftw(path, scratch_remove, 8, FTW_DEPTH | FTW_PHYS);
}

static inline uint64_t size_of_file(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
}

static inline uint64_t draw(uint64_t *seed, uint64_t bound)
{
    ++*seed;
    return hash64(seed, sizeof(*seed), 0) % bound;
}

static inline void fill_randomly(uint64_t *seed, void *data, size_t size)
{
    for (size_t done = 0; done < size; done += sizeof(uint64_t)) {
        uint64_t word = draw(seed, UINT64_MAX);
        memcpy((char *)data + done, &word, MIN(sizeof(word), size - done));
    }
}

static inline Slice text_slice(const char *text)
{
    return (Slice){text, strlen(text)};
}
