#include "cache/fetch/fill.h"

typedef struct Fill {
    Lane *lane;
    Run run;
    Call call;
    Task start;
    bool is_other_object;
} Fill;

static uint64_t on_answer(Call *call, const Answer *answer)
{
    Fill *fill = CONTAINER_OF(call, Fill, call);
    const ObjectInfo *expected = &fill->run.version->info;

    fill->is_other_object = answer->info.generation != expected->generation || answer->info.size != expected->size ||
                            answer->offset != call->offset;
    return fill->is_other_object ? 0 : answer->length;
}

static void on_data(Call *call, const void *data, size_t size)
{
    Fill *fill = CONTAINER_OF(call, Fill, call);

    run_receive(&fill->run, fill->lane, data, size);
}

static void on_done(Call *call, ReadError error)
{
    Fill *fill = CONTAINER_OF(call, Fill, call);
    Lane *lane = fill->lane;

    if (fill->is_other_object)
        error = ERROR_VERSION_GONE;
    run_end(&fill->run, lane,
            error == ERROR_UNAVAILABLE && !priority_is_awaited(call->priority) ? ERROR_ABANDONED : error);
    lane->awaited_calls -= priority_is_awaited(call->priority);
    free(fill);
    lane->operations--;
}

static void begin(Task *task)
{
    Fill *fill = CONTAINER_OF(task, Fill, start);

    fill->lane->awaited_calls += priority_is_awaited(fill->call.priority);
    fill->lane->origin->start(fill->lane->origin, &fill->call);
}

void fill_start(Lane *lane, Run *run, Priority priority)
{
    Cache *cache = lane->cache;
    const Version *version = run->version;
    Fill *fill = xnew(Fill);

    assert(run->count > 0);
    fill->lane = priority == PRIORITY_DEMAND || cache->is_draining
                     ? lane
                     : cache->lanes[++lane->next_helper % cache->lane_count];
    fill->run = *run;
    fill->call = (Call){.kind = CALL_BYTES,
                        .key = version->key,
                        .project = version->project,
                        .generation = version->info.generation,
                        .offset = run->position,
                        .length = run_end_offset(run) - run->position,
                        .priority = priority,
                        .answered = on_answer,
                        .received = on_data,
                        .done = on_done};
    *run = (Run){0};
    if (priority == PRIORITY_AHEAD || priority == PRIORITY_GUESS)
        run_count_as_ahead(&fill->run);
    fill->lane->operations++;
    loop_post(fill->lane->loop, &fill->start, begin);
}
