#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "cache/index/database.h"
#include "tests/unit/scratch.h"

#define PATH "data.mdb"
#define KEY_COUNT 1000
#define GROUP_SIZE 40
#define PAGE 4096

/* Long keys make a deep tree of few records, and some values take pages of their own. */
typedef struct Record {
    char key[DATABASE_KEY_MAX];
    uint32_t value[2500];
} Record;

static Database *database;
static uint32_t versions[KEY_COUNT]; /* 0 for a key that is absent. */

static int open_database(void)
{
    database = NULL;
    return database_open(PATH, 32 * MIB, 4, &database);
}

static DatabaseChange make_change(Record *record, uint32_t number, uint32_t version)
{
    int key_size = snprintf(record->key, sizeof(record->key), "%05u%*s", number, (int)(number * 7 % 400), "");
    size_t words = version % 97 == 1 ? ELEMENTSOF(record->value) : 1 + version % 30;

    for (size_t i = 0; i < words; i++)
        record->value[i] = version + i * number;
    return (DatabaseChange){{record->key, key_size}, version ? (Slice){record->value, 4 * words} : (Slice){0}};
}

/* Half of the groups change a run of neighbours, which makes pages split and merge. */
static int commit_randomly(uint64_t *seed, unsigned delete_percent)
{
    static Record records[GROUP_SIZE];
    DatabaseChange changes[GROUP_SIZE];
    uint32_t first = draw(seed, KEY_COUNT);

    for (uint32_t i = 0; i < GROUP_SIZE; i++) {
        uint32_t number = first % 2 ? (first + i) % KEY_COUNT : draw(seed, KEY_COUNT);

        versions[number] = draw(seed, 100) < delete_percent ? 0 : 1 + draw(seed, 1000000);
        changes[i] = make_change(&records[i], number, versions[number]);
    }
    return database_commit(database, changes, GROUP_SIZE);
}

/* Returns the version found, 0 or an error, and insists that it is a value that this key can have. */
static int64_t get_version(uint32_t number)
{
    _cleanup_(buffer_clear) Buffer value = {0};
    Record record;
    uint32_t version;

    int r = database_get(database, make_change(&record, number, 0).key, &value);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    memcpy(&version, value.data, sizeof(version));
    assert_true(slice_equal((Slice){value.data, value.size}, make_change(&record, number, version).value));
    return version;
}

static bool list_key(Slice key, Slice value, void *context)
{
    buffer_append(context, value.data ? key.data : "?", 1);
    return true;
}

static void assert_scan(const char *from, bool backwards, const char *expected)
{
    _cleanup_(buffer_clear) Buffer keys = {0};

    assert_int_equal(database_scan(database, text_slice(from), backwards, list_key, &keys), 0);
    assert_string_equal(keys.data ? keys.data : "", expected);
}

static void scans_go_both_ways_from_anywhere(void **state)
{
    DatabaseChange changes[] = {{{"d", 1}, {"", 0}}, {{"b", 1}, {"2", 1}}, {{"f", 1}, {"6", 1}}, {.key = {"x", 1}}};

    assert_int_equal(open_database(), 0);
    assert_scan("a", false, "");
    assert_scan("a", true, "");
    assert_int_equal(database_commit(database, changes, ELEMENTSOF(changes)), 0);
    assert_scan("", false, "bdf");
    assert_scan("d", false, "df");
    assert_scan("d", true, "b");
    assert_scan("e", true, "db");
    assert_scan("z", true, "fdb");
    assert_scan("", true, "");
    assert_int_equal(access(PATH "-lock", F_OK), -1);
    database_close(database);
}

static void a_sound_file_is_never_called_damaged(void **state)
{
    static const unsigned delete_percents[] = {5, 50, 100, 20, 90};
    uint64_t seed = 0;

    memset(versions, 0, sizeof(versions));
    for (size_t phase = 0; phase < ELEMENTSOF(delete_percents); phase++) {
        assert_int_equal(open_database(), 0);
        for (int i = 0; i < 250; i++)
            assert_int_equal(commit_randomly(&seed, delete_percents[phase]), 0);
        for (uint32_t number = 0; number < KEY_COUNT; number++)
            assert_int_equal(get_version(number), versions[number]);
        assert_int_equal(database_file_size(database), size_of_file(PATH));
        assert_int_equal(database_sync(database), 0);
        database_close(database);
    }
}

static void a_commit_that_does_not_fit_changes_nothing(void **state)
{
    static char large[DATABASE_VALUE_MAX];
    DatabaseChange changes[] = {{{"a", 1}, {"1", 1}}, {{"b", 1}, {large, sizeof(large)}}};

    assert_int_equal(database_open(PATH, MIB, 4, &database), 0);
    assert_int_equal(database_commit(database, changes, 2), -ENOSPC);
    assert_scan("", false, "");
    assert_int_equal(database_commit(database, changes, 1), 0);
    database_close(database);
}

static Buffer make_file(void)
{
    Buffer image = {0};
    char page[PAGE];

    assert_int_equal(open_database(), 0);
    for (uint64_t i = 0, seed = 0; i < 30; i++)
        assert_int_equal(commit_randomly(&seed, 10), 0);
    database_close(database);

    _cleanup_(closep) int fd = open(PATH, O_RDONLY);
    while (read(fd, page, PAGE) == PAGE)
        buffer_append(&image, page, PAGE);
    return image;
}

static void a_file_cut_short_while_open_gives_errors(void **state)
{
    _cleanup_(buffer_clear) Buffer image = make_file(), keys = {0};

    assert_true(image.size > 2 * (size_t)getpagesize());
    assert_int_equal(open_database(), 0);
    assert_int_equal(truncate(PATH, 2 * (off_t)getpagesize()), 0);
    assert_int_equal(get_version(1), -EUCLEAN);
    assert_int_equal(database_scan(database, text_slice("0"), false, list_key, &keys), -EUCLEAN);
    assert_int_equal(commit_randomly(&(uint64_t){0}, 0), -EUCLEAN);
    assert_int_equal(database_sync(database), -EUCLEAN);
    database_close(database);
    assert_int_equal(open_database(), -EUCLEAN);
}

/* LMDB finds such a value without touching its pages, so the fault comes in our copy of it. */
static void a_value_that_runs_past_the_end_of_the_file_gives_an_error(void **state)
{
    static char large[MIB];
    _cleanup_(buffer_clear) Buffer value = {0};

    assert_int_equal(open_database(), 0);
    assert_int_equal(database_commit(database, &(DatabaseChange){{"a", 1}, {large, sizeof(large)}}, 1), 0);
    assert_int_equal(truncate(PATH, sizeof(large) / 2), 0);
    assert_int_equal(database_get(database, text_slice("a"), &value), -EUCLEAN);
    database_close(database);
}

static bool follow_bad_pointer(Slice key, Slice value, void *pointer)
{
    return *(volatile char *)pointer;
}

static void a_bad_pointer_of_our_own_ends_the_process(void **state)
{
    int status;

    free(make_file().data);
    pid_t child = fork();
    if (child == 0) {
        void *forbidden = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        prctl(PR_SET_DUMPABLE, 0);
        signal(SIGSEGV, SIG_DFL);
        if (open_database() == 0)
            database_scan(database, text_slice(""), false, follow_bad_pointer, forbidden);
        _exit(0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
}

static void damage(int fd, const Buffer *image, uint64_t *seed)
{
    size_t page_count = image->size / PAGE;
    size_t start = (draw(seed, 20) == 0 ? draw(seed, 2) : draw(seed, page_count)) * PAGE;
    uint8_t page[PAGE];

    memcpy(page, image->data + start, PAGE);
    switch (draw(seed, 8)) {
    case 0:
        fill_randomly(seed, page + 16 * draw(seed, 2), PAGE - 16);
        break;
    case 1:
        memset(page + 512 * draw(seed, 8), 0, 512);
        break;
    case 2: /* A write that went to the wrong place, and perhaps one that looks as if it belonged there. */
        memcpy(page, image->data + draw(seed, page_count) * PAGE, PAGE);
        memcpy(page, image->data + start, 8 * draw(seed, 2));
        break;
    case 3: /* The header of the first node. */
        page[((page[16] | page[17] << 8) + draw(seed, 8)) % PAGE] ^= 1 << draw(seed, 8);
        break;
    case 4:
        page[draw(seed, PAGE)] ^= 1 << draw(seed, 8);
        break;
    default: /* The header of the page, or of the file. */
        page[draw(seed, start < 2 * PAGE ? 152 : 24)] ^= 1 << draw(seed, 8);
    }
    assert_int_equal(pwrite(fd, page, PAGE, (off_t)start), PAGE);
}

/* Goes on after errors, which the index would not. Returns whether there was one. */
static bool use_damaged_database(uint64_t *seed)
{
    _cleanup_(buffer_clear) Buffer keys = {0};
    bool has_failed = false;

    for (int i = 0; i < 6; i++)
        has_failed |= commit_randomly(seed, i % 2 ? 90 : 10) < 0;
    for (int i = 0; i < 100; i++)
        has_failed |= get_version(draw(seed, KEY_COUNT)) < 0;
    has_failed |= database_scan(database, text_slice("005"), true, list_key, &keys) < 0;
    has_failed |= database_scan(database, text_slice("005"), false, list_key, &keys) < 0;
    return has_failed;
}

static void no_damage_yields_a_crash_a_hang_or_a_false_value(void **state)
{
    _cleanup_(buffer_clear) Buffer image = make_file();
    _cleanup_(closep) int fd = open(PATH, O_WRONLY);
    uint64_t trial_count = 400, noticed = 0;

    parse_u64(getenv("GCSCACHE_DAMAGE_TRIALS"), &trial_count);
    for (uint64_t trial = 0; trial < trial_count; trial++) {
        uint64_t seed = trial << 32;
        bool while_open = trial % 2;

        assert_int_equal(pwrite(fd, image.data, image.size, 0), image.size);
        assert_int_equal(ftruncate(fd, (off_t)image.size), 0);
        if (while_open)
            assert_int_equal(open_database(), 0);
        for (uint64_t left = 1 + draw(&seed, 4); left > 0; left--)
            damage(fd, &image, &seed);

        noticed += (!while_open && open_database() < 0) || use_damaged_database(&seed);
        database_close(database);
        assert_true(size_of_file(PATH) <= 32 * MIB);
    }
    assert_true(noticed > trial_count / 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(scans_go_both_ways_from_anywhere),
        scratch_test(a_sound_file_is_never_called_damaged),
        scratch_test(a_commit_that_does_not_fit_changes_nothing),
        scratch_test(a_file_cut_short_while_open_gives_errors),
        scratch_test(a_value_that_runs_past_the_end_of_the_file_gives_an_error),
        scratch_test(a_bad_pointer_of_our_own_ends_the_process),
        scratch_test(no_damage_yields_a_crash_a_hang_or_a_false_value),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
