/* Plays synthetic workloads, or a trace file, through the evictor and through LRU, and prints their hit ratios. */
#include <stdio.h>
#include <uthash.h>

#include "bench/replay/model.h"

#define SEED_COUNT 3

static const char usage[] =
    "usage: replay                        the synthetic workloads, on caches of several shapes\n"
    "       replay SLOTS SLOT_BYTES FILE  a trace, with one read per line: BYTES BLOCK_NAME\n";

static const struct {
    const char *title;
    Geometry geometry;
} shapes[] = {
    {"252 MiB, 1 MiB blocks", {126, 2 * MIB, MIB}},
    {"252 MiB, 16 KiB objects", {126, 2 * MIB, 16 * KIB}},
    {"375 GiB, 1 MiB blocks", {1500, 256 * MIB, MIB}},
};

static void print_cell(const Workload *workload, Geometry geometry)
{
    double evictor = 0, lru = 0;

    for (uint64_t seed = 1; seed <= SEED_COUNT; seed++) {
        _cleanup_(trace_clear) Trace trace = workload_trace(workload, geometry, seed);

        evictor += replay_evictor(&trace, geometry) / SEED_COUNT;
        lru += replay_lru(&trace, geometry) / SEED_COUNT;
    }
    printf(" %5.1f (%2.0f) |", evictor, lru);
}

static void print_workloads(void)
{
    printf("Hit percentages, with LRU's in brackets; means of %d seeds.\n\n| Workload |", SEED_COUNT);
    for (size_t i = 0; i < ELEMENTSOF(shapes); i++)
        printf(" %s |", shapes[i].title);
    printf("\n| --- |");
    for (size_t i = 0; i < ELEMENTSOF(shapes); i++)
        printf(" --: |");
    for (const Workload *workload = workloads; workload->name; workload++) {
        printf("\n| %-41s |", workload->description);
        for (size_t i = 0; i < ELEMENTSOF(shapes); i++)
            print_cell(workload, shapes[i].geometry);
        fflush(stdout);
    }
    printf("\n");
}

typedef struct NamedBlock {
    UT_hash_handle hh;
    uint32_t number;
    char name[];
} NamedBlock;

static uint32_t number_block(NamedBlock **table, const char *name)
{
    size_t length = strlen(name);
    NamedBlock *block;

    HASH_FIND(hh, *table, name, length, block);
    if (!block) {
        block = xcalloc(1, sizeof(NamedBlock) + length + 1);
        block->number = HASH_COUNT(*table);
        memcpy(block->name, name, length + 1);
        HASH_ADD_KEYPTR(hh, *table, block->name, length, block);
    }
    return block->number;
}

static void free_names(NamedBlock **table)
{
    NamedBlock *block = *table;

    HASH_CLEAR(hh, *table);
    while (block) {
        _cleanup_free_ NamedBlock *done = block;
        block = done->hh.next;
    }
}

DEFINE_CLEANUP(FILE *, fclose)

static int replay_file(const char *path, Geometry geometry)
{
    _cleanup_(fclosep) FILE *file = fopen(path, "re");
    _cleanup_(free_names) NamedBlock *names = NULL;
    _cleanup_(trace_clear) Trace trace = {0};
    _cleanup_free_ char *line = NULL;
    size_t capacity = 0;

    while (file && getline(&line, &capacity, file) > 0) {
        char *name = line;
        uint64_t size;

        line[strcspn(line, "\n")] = '\0';
        if (!parse_u64(strsep(&name, " "), &size) || isempty(name) || size == 0 ||
            size > MIN(geometry.slot_size, UINT32_MAX)) {
            fprintf(stderr, "replay: %s:%zu: expected a size from 1 to SLOT_BYTES and a name\n", path, trace.count + 1);
            return EXIT_FAILURE;
        }
        trace_append(&trace, (Access){number_block(&names, name), (uint32_t)size, ACCESS_READ, true});
    }
    if (!file || ferror(file)) {
        fprintf(stderr, "replay: %s: %s\n", path, strerror(errno));
        return EXIT_FAILURE;
    }
    printf("| Reads | Blocks | Hits | Hits of LRU |\n| --: | --: | --: | --: |\n| %zu | %u | %.1f%% | %.1f%% |\n",
           trace.count, trace.block_count, replay_evictor(&trace, geometry), replay_lru(&trace, geometry));
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    uint64_t slot_count, slot_size;

    if (argc == 1) {
        print_workloads();
        return EXIT_SUCCESS;
    }
    if (argc == 4 && parse_u64(argv[1], &slot_count) && slot_count >= 2 && slot_count <= 1000000 &&
        parse_u64(argv[2], &slot_size) && slot_size > 0 && slot_size <= 4 * GIB)
        return replay_file(argv[3], (Geometry){.slot_count = (uint32_t)slot_count, .slot_size = slot_size});
    fputs(usage, stderr);
    return 2;
}
