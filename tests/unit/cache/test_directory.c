#include <fcntl.h>

#include "cache/store/directory.h"
#include "tests/unit/scratch.h"

static void write_state(const char *text)
{
    FILE *file = fopen("a/state", "w");

    fputs(text, file);
    fclose(file);
}

static bool opens_intact(void)
{
    Directory directory;

    assert_int_equal(directory_open("a", &directory), 0);
    bool is_intact = directory_is_intact(&directory);
    directory_close(&directory);
    return is_intact;
}

static void a_directory_is_made_private_and_held_by_one(void **state)
{
    const char *paths[] = {"a", "a/b/c", "a/b/c/state", "a/b/c/segments"};
    Directory directory, rival;
    struct stat status;

    assert_int_equal(directory_open("a/b/c/", &directory), 0);
    assert_int_equal(directory_open("a/b/../b/c", &rival), -EBUSY);
    assert_int_equal(directory_save_state(&directory, true), 0);
    assert_int_equal(directory_open_segments(&directory, 3 * MIB), 0);
    assert_int_equal(size_of_file("a/b/c/segments"), 3 * MIB);
    for (size_t i = 0; i < ELEMENTSOF(paths); i++)
        assert_true(stat(paths[i], &status) == 0 && (status.st_mode & 077) == 0);

    directory_close(&directory);
    assert_int_equal(directory_open("a/b/c", &rival), 0);
    directory_close(&rival);
    assert_int_equal(directory_open("a/b/c/state", &rival), -ENOTDIR);
}

static void only_a_crash_of_the_host_breaks_a_directory(void **state)
{
    Directory directory;

    assert_false(opens_intact());
    for (int is_open = 0; is_open <= 1; is_open++) {
        assert_int_equal(directory_open("a", &directory), 0);
        assert_int_equal(directory.state.id, is_open ? UINT64_MAX : 0);
        directory.state = (DirectoryState){.id = UINT64_MAX, .segment_size = GIB};
        assert_int_equal(directory_save_state(&directory, is_open), 0);
        directory_close(&directory);
        assert_true(opens_intact());
    }
    write_state("gcscache-format 1\nid 5\nsegment-size 1048576\nopen-in-boot 0e9a7a52-1111-2222-3333-444455556666\n");
    assert_false(opens_intact());
}

static void damaged_states_are_told_from_other_formats(void **state)
{
    const char *damaged[] = {
        "",
        "gcscache-format",
        "gcscache-format 0",
        "gcscache-format 1\nid 5\nsegment-size 1048576\n",
        "gcscache-format 1\nid -5\nsegment-size 1048576\nopen-in-boot none",
        "gcscache-format 1\nid 5\nsegment-size 0\nopen-in-boot none",
        "gcscache-format 1\nid 5\nsegment-size 1048577\nopen-in-boot none",
    };
    DirectoryState parsed;

    for (size_t i = 0; i < ELEMENTSOF(damaged); i++)
        assert_false(directory_state_parse(damaged[i], &parsed));
    assert_true(directory_state_parse("gcscache-format 12\nanything at all", &parsed));
    assert_int_equal(parsed.format, 12);
}

static void links_in_place_of_our_files_are_not_followed(void **state)
{
    Directory directory;

    assert_int_equal(directory_open("a", &directory), 0);
    assert_true(symlink("../precious", "a/state") == 0 && symlink("../precious", "a/segments") == 0);
    assert_int_equal(directory_save_state(&directory, true), -ELOOP);
    assert_int_equal(directory_open_segments(&directory, MIB), -ELOOP);
    assert_int_equal(access("precious", F_OK), -1);
    directory_close(&directory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_directory_is_made_private_and_held_by_one),
        scratch_test(only_a_crash_of_the_host_breaks_a_directory),
        cmocka_unit_test(damaged_states_are_told_from_other_formats),
        scratch_test(links_in_place_of_our_files_are_not_followed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
