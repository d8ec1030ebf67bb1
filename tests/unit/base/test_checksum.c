#include "base/checksum.h"
#include "tests/unit/scratch.h"

static uint32_t bit_by_bit(const uint8_t *data, size_t size)
{
    uint32_t crc = UINT32_MAX;

    for (size_t i = 0; i < size; i++) {
        crc ^= data[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc & 1 ? crc >> 1 ^ 0x82f63b78 : crc >> 1;
    }
    return ~crc;
}

static void matches_the_definition_at_every_length_and_alignment(void **state)
{
    uint8_t data[1100];

    assert_int_equal(crc32c(0, "123456789", 9), 0xe3069283);
    assert_int_equal(crc32c(7, NULL, 0), 7);
    fill_randomly(&(uint64_t){0}, data, sizeof(data));
    for (size_t size = 0; size <= 1024; size++)
        assert_int_equal(crc32c(0, data + size % 67, size), bit_by_bit(data + size % 67, size));
}

static void pieces_combine_in_any_order(void **state)
{
    static uint8_t data[300000];
    uint64_t seed = 0;

    fill_randomly(&seed, data, sizeof(data));
    uint32_t whole = crc32c(0, data, sizeof(data));
    for (int round = 0; round < 50; round++) {
        size_t cut = draw(&seed, sizeof(data));
        uint32_t combined = 0;

        assert_int_equal(crc32c(crc32c(0, data, cut), data + cut, sizeof(data) - cut), whole);
        for (size_t end = sizeof(data), start; end > 0; end = start) {
            start = draw(&seed, end);
            combined ^= crc32c_shift(crc32c(0, data + start, end - start), sizeof(data) - end);
        }
        assert_int_equal(combined, whole);
    }
}

static void shifts_add_up_beyond_four_gibibytes(void **state)
{
    uint32_t in_steps = 0xe3069283;

    for (int i = 0; i < 5000; i++)
        in_steps = crc32c_shift(in_steps, GIB + 1);
    assert_int_equal(crc32c_shift(0xe3069283, 5000 * (GIB + 1)), in_steps);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_the_definition_at_every_length_and_alignment),
        cmocka_unit_test(pieces_combine_in_any_order),
        cmocka_unit_test(shifts_add_up_beyond_four_gibibytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
