#include "bench/replay/trace.h"

#include "base/checksum.h"

#define SHARD_BLOCKS 16

struct Generator {
    Trace trace;
    Geometry geometry;
    uint64_t seed;
    uint64_t draws;
    uint32_t next_block;
    bool is_scoring;
};

/* A dataset, and how it is read. Fields left at zero mean one reader, in fixed order. */
typedef struct Job {
    uint32_t first;
    uint32_t count;
    uint32_t shuffle_unit; /* In blocks. */
    uint32_t readers;      /* Each is in a shard of its own. */
    uint32_t extra_ranks;  /* Each reads every block again, a little later. */
    uint32_t read_ahead;   /* In blocks. */
    const struct Job *side_traffic;
} Job;

void trace_append(Trace *trace, Access access)
{
    if (trace->count == trace->capacity) {
        trace->capacity = MAX(1024, 2 * trace->capacity);
        trace->accesses = xrealloc(trace->accesses, trace->capacity * sizeof(Access));
    }
    trace->accesses[trace->count++] = access;
    trace->block_count = MAX(trace->block_count, access.block + 1);
}

void trace_clear(Trace *trace)
{
    free(trace->accesses);
    *trace = (Trace){0};
}

static uint32_t draw_below(Generator *g, uint32_t limit)
{
    g->draws++;
    return (uint32_t)((hash64(&g->draws, sizeof(g->draws), g->seed) >> 32) * limit >> 32);
}

static double tenth_power(double x)
{
    double square = x * x, fourth = square * square;

    return fourth * fourth * square;
}

/* Zipf's law with exponent 0.9: the tenth root of the rank is uniform. */
static uint32_t draw_popular(Generator *g, const Job *job)
{
    for (;;) {
        double rank = tenth_power(1 + 9 * (double)draw_below(g, UINT32_MAX) / UINT32_MAX) - 1;
        if (rank < job->count)
            return job->first + (uint32_t)rank;
    }
}

static void emit(Generator *g, AccessKind kind, uint32_t block, bool is_scored)
{
    trace_append(&g->trace, (Access){block, g->geometry.block_size, kind, is_scored && g->is_scoring});
}

static uint32_t cache_blocks(const Generator *g, double multiple)
{
    uint64_t blocks = g->geometry.slot_count * (g->geometry.slot_size / g->geometry.block_size);

    return MAX((uint32_t)(multiple * (double)blocks), 1);
}

static Job new_job(Generator *g, double multiple, uint32_t shuffle_unit)
{
    Job job = {.first = g->next_block, .count = cache_blocks(g, multiple), .shuffle_unit = shuffle_unit};

    job.count = ROUND_UP(job.count, MAX(shuffle_unit, 1));
    g->next_block += job.count;
    return job;
}

static uint32_t *epoch_order(Generator *g, const Job *job)
{
    uint32_t unit = MAX(job->shuffle_unit, 1), shard_count = job->count / unit, readers = MAX(job->readers, 1);
    _cleanup_free_ uint32_t *shards = xcalloc(shard_count, sizeof(uint32_t));
    uint32_t *order = xcalloc(job->count, sizeof(uint32_t)), *next = order;

    for (uint32_t i = 0; i < shard_count; i++) {
        uint32_t other = job->shuffle_unit ? draw_below(g, i + 1) : i;
        shards[i] = shards[other];
        shards[other] = i;
    }
    for (uint32_t group = 0; group < shard_count; group += readers)
        for (uint32_t offset = 0; offset < unit; offset++)
            for (uint32_t i = group; i < MIN(group + readers, shard_count); i++)
                *next++ = job->first + shards[i] * unit + offset;
    return order;
}

static void read_epoch(Generator *g, const Job *job)
{
    _cleanup_free_ uint32_t *order = epoch_order(g, job);

    for (uint32_t i = 0, ahead = 0; i < job->count; i++) {
        /* The window grows with what has been read. */
        for (; job->read_ahead && ahead < MIN(i + MIN(i, job->read_ahead), job->count); ahead++)
            emit(g, ACCESS_READ_AHEAD, order[ahead], true);
        emit(g, ACCESS_READ, order[i], true);
        for (uint32_t rank = 1; rank <= MIN(job->extra_ranks, i); rank++)
            emit(g, ACCESS_READ, order[i - rank], false);
        if (job->side_traffic && draw_below(g, 20) == 0)
            emit(g, ACCESS_READ, draw_popular(g, job->side_traffic), false);
    }
}

static void run(Generator *g, Job job, int unscored_epochs, int scored_epochs)
{
    for (int epoch = 0; epoch < unscored_epochs + scored_epochs; epoch++) {
        g->is_scoring = epoch >= unscored_epochs;
        read_epoch(g, &job);
    }
}

static void fixed(Generator *g)
{
    run(g, new_job(g, 2, 0), 2, 2);
}

static void shuffled(Generator *g)
{
    run(g, new_job(g, 2, 1), 2, 2);
}

static void shards(Generator *g)
{
    run(g, new_job(g, 2, SHARD_BLOCKS), 2, 2);
}

static void parallel_shards(Generator *g)
{
    Job job = new_job(g, 2, SHARD_BLOCKS);

    job.readers = 8;
    run(g, job, 2, 2);
}

static void ranks(Generator *g)
{
    Job job = new_job(g, 2, 1);

    job.extra_ranks = 3;
    run(g, job, 2, 2);
}

static void read_ahead(Generator *g)
{
    Job job = new_job(g, 2, 0);

    job.read_ahead = 50;
    run(g, job, 2, 2);
}

static void far_read_ahead(Generator *g)
{
    Job job = new_job(g, 2, 0);

    job.read_ahead = 200;
    run(g, job, 2, 2);
}

static void slightly_large(Generator *g)
{
    run(g, new_job(g, 1.25, 1), 2, 2);
}

static void large(Generator *g)
{
    run(g, new_job(g, 4, 1), 2, 2);
}

static void huge(Generator *g)
{
    run(g, new_job(g, 16, 0), 2, 1);
}

static void restart(Generator *g)
{
    Job job = new_job(g, 2, 1);

    run(g, job, 2, 0);
    emit(g, ACCESS_RESTART, 0, false);
    run(g, job, 0, 1);
}

static void switch_to_small(Generator *g)
{
    run(g, new_job(g, 2, 1), 3, 0);
    run(g, new_job(g, 0.8, 1), 2, 1);
}

static void switch_to_small_fixed(Generator *g)
{
    run(g, new_job(g, 2, 0), 3, 0);
    run(g, new_job(g, 0.8, 0), 2, 1);
}

static void switch_to_large(Generator *g)
{
    run(g, new_job(g, 2, 1), 3, 0);
    run(g, new_job(g, 2, 1), 1, 2);
}

static void switch_with_side_traffic(Generator *g)
{
    Job side = new_job(g, 10, 0), before = new_job(g, 2, 1), after = new_job(g, 0.8, 1);

    before.side_traffic = after.side_traffic = &side;
    run(g, before, 3, 0);
    run(g, after, 2, 1);
}

static void switch_back(Generator *g)
{
    Job first = new_job(g, 0.9, 1);

    run(g, first, 3, 0);
    run(g, new_job(g, 0.9, 1), 3, 0);
    run(g, first, 1, 4);
}

static void validation(Generator *g)
{
    Job training = new_job(g, 2, 1), held_out = new_job(g, 0.25, 0);

    for (int epoch = 0; epoch < 4; epoch++) {
        run(g, training, epoch < 2, epoch >= 2);
        read_epoch(g, &held_out);
    }
}

static void run_with_interludes(Generator *g, AccessKind kind)
{
    Job job = new_job(g, 0.9, 1);

    for (int epoch = 0; epoch < 6; epoch++) {
        run(g, job, epoch < 1, epoch >= 1);
        for (uint32_t i = cache_blocks(g, 0.5); i > 0; i--)
            emit(g, kind, g->next_block++, false);
    }
}

static void checkpoints(Generator *g)
{
    run_with_interludes(g, ACCESS_UPLOAD);
}

static void scans(Generator *g)
{
    run_with_interludes(g, ACCESS_READ);
}

static void run_two_jobs(Generator *g, bool same_order)
{
    Job job = new_job(g, 2, 1);
    uint32_t lag = cache_blocks(g, 0.25);

    for (int epoch = 0; epoch < 4; epoch++) {
        _cleanup_free_ uint32_t *order = epoch_order(g, &job), *other = epoch_order(g, &job);

        g->is_scoring = epoch >= 2;
        for (uint32_t i = 0; i < job.count + lag; i++) {
            if (i < job.count)
                emit(g, ACCESS_READ, order[i], true);
            if (i >= lag)
                emit(g, ACCESS_READ, (same_order ? order : other)[i - lag], true);
        }
    }
}

static void two_jobs(Generator *g)
{
    run_two_jobs(g, false);
}

static void trailing_job(Generator *g)
{
    run_two_jobs(g, true);
}

static void one_node(Generator *g)
{
    Job job = new_job(g, 4, 1);

    for (int epoch = 0; epoch < 8; epoch++) {
        _cleanup_free_ uint32_t *order = epoch_order(g, &job);

        g->is_scoring = epoch >= 2;
        for (uint32_t i = 0; i < job.count / 4; i++)
            emit(g, ACCESS_READ, order[i], true);
    }
}

static void read_popular(Generator *g, bool scores_all)
{
    Job job = new_job(g, 10, 0);

    for (uint32_t i = 0; i < job.count; i++) {
        g->is_scoring = scores_all || i >= job.count / 2;
        emit(g, ACCESS_READ, draw_popular(g, &job), true);
    }
}

static void zipf(Generator *g)
{
    read_popular(g, false);
}

static void zipf_shift(Generator *g)
{
    read_popular(g, false);
    read_popular(g, true);
}

static void run_hot_set(Generator *g, double multiple, int scan_speed)
{
    Job hot = new_job(g, multiple, 0);

    for (uint32_t i = 0; i < 8 * hot.count; i++) {
        g->is_scoring = i >= 4 * hot.count;
        emit(g, ACCESS_READ, hot.first + draw_below(g, hot.count), true);
        for (int j = 0; j < scan_speed; j++)
            emit(g, ACCESS_READ, g->next_block++, false);
    }
}

static void hot_set(Generator *g)
{
    run_hot_set(g, 0.6, 1);
}

static void fast_scan(Generator *g)
{
    run_hot_set(g, 0.2, 10);
}

const Workload workloads[] = {
    {"fixed", "2x, fixed order", fixed},
    {"shuffled", "2x, shuffled", shuffled},
    {"shards", "2x, shuffled shards of 16 blocks", shards},
    {"parallel-shards", "The same, 8 readers", parallel_shards},
    {"ranks", "2x, shuffled, 4 ranks read each block", ranks},
    {"read-ahead", "2x, fixed order, written 50 blocks ahead", read_ahead},
    {"far-read-ahead", "The same, 200 blocks ahead", far_read_ahead},
    {"slightly-large", "1.25x, shuffled", slightly_large},
    {"large", "4x, shuffled", large},
    {"huge", "16x, fixed order", huge},
    {"restart", "2x, shuffled, the epoch after a restart", restart},
    {"validation", "2x shuffled, and 0.25x in fixed order", validation},
    {"switch", "2x, then a new 0.8x: its third epoch", switch_to_small},
    {"switch-fixed", "The same, fixed order", switch_to_small_fixed},
    {"switch-side", "The same, shuffled, 5% other traffic", switch_with_side_traffic},
    {"switch-large", "2x, then a new 2x", switch_to_large},
    {"switch-back", "0.9x, another, the first again", switch_back},
    {"checkpoints", "0.9x, and a 0.5x upload per epoch", checkpoints},
    {"scans", "0.9x, and a 0.5x scan per epoch", scans},
    {"two-jobs", "Two jobs shuffle the same 2x", two_jobs},
    {"trailing-job", "The same shuffle, one 0.25x behind", trailing_job},
    {"one-node", "One of 4 nodes that reshuffle 4x", one_node},
    {"zipf", "Zipf 0.9 over 10x", zipf},
    {"zipf-shift", "The same, then a new population", zipf_shift},
    {"hot-set", "A hot 0.6x beside a scan", hot_set},
    {"fast-scan", "A hot 0.2x beside a scan 10 times as fast", fast_scan},
    {0},
};

Trace workload_trace(const Workload *workload, Geometry geometry, uint64_t seed)
{
    Generator generator = {.geometry = geometry, .seed = seed};

    workload->generate(&generator);
    return generator.trace;
}
