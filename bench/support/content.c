#include "bench/support/content.h"

#include "base/checksum.h"

static char pattern_twice[2 * CONTENT_PERIOD];

void content_init(void)
{
    for (uint64_t offset = 0; offset < CONTENT_PERIOD; offset += sizeof(uint64_t)) {
        uint64_t word = hash64(&offset, sizeof(offset), 0);
        memcpy(pattern_twice + offset, &word, sizeof(word));
    }
    memcpy(pattern_twice + CONTENT_PERIOD, pattern_twice, CONTENT_PERIOD);
}

Content content_of(const char *name)
{
    return (Content){.start = hash64(name, strlen(name), 0) % CONTENT_PERIOD};
}

const char *content_at(Content content, uint64_t offset)
{
    return pattern_twice + (content.start + offset) % CONTENT_PERIOD;
}

bool content_matches(Content content, uint64_t offset, const char *data, size_t size)
{
    assert(size <= CONTENT_PERIOD);
    return memcmp(content_at(content, offset), data, size) == 0;
}

uint32_t content_crc32c(Content content, uint64_t size)
{
    uint64_t covered = size % CONTENT_PERIOD;
    uint32_t crc = crc32c(0, content_at(content, 0), covered);
    if (covered == size)
        return crc;

    /* Whole periods go in front of that tail, in runs that double. */
    uint64_t run_size = CONTENT_PERIOD;
    uint32_t run_crc = crc32c(0, content_at(content, 0), run_size);
    for (uint64_t periods = size / CONTENT_PERIOD; periods > 0; periods /= 2) {
        if (periods % 2) {
            crc ^= crc32c_shift(run_crc, covered);
            covered += run_size;
        }
        run_crc ^= crc32c_shift(run_crc, run_size);
        run_size *= 2;
    }
    return crc;
}
