#include "tests/unit/fakes/origin.h"

#define OBJECTS_MAX 16
#define CALLS_MAX 1024
#define OBJECT_BYTES_MAX (16 * MIB)
#define SHIFTS 4096

typedef struct Object {
    const char *key;
    ObjectInfo info; /* Its generation is 0 if there is none. */
} Object;

typedef struct OpenCall {
    Call *call;
    bool has_version, is_answered, is_cancelled;
    ObjectInfo info;
    uint64_t offset, end;
} OpenCall;

Rig rig;

/* Each generation's bytes begin at another place in these. */
static uint8_t noise[OBJECT_BYTES_MAX + SHIFTS];
static uint64_t last_generation;
static bool damages_next_bytes;
static Object objects[OBJECTS_MAX];
static OpenCall calls[CALLS_MAX];
static size_t call_count;

static const uint8_t *bytes_of(uint64_t generation)
{
    return noise + generation % SHIFTS;
}

void assert_bytes_of(uint64_t generation, uint64_t offset, const void *data, size_t size)
{
    assert_true(memcmp(bytes_of(generation) + offset, data, size) == 0);
}

static ObjectInfo *find_object(const char *key)
{
    Object *object = objects;

    while (object->key && !streq(object->key, key))
        assert_true(++object < objects + OBJECTS_MAX);
    return &object->info;
}

uint64_t origin_put(const char *key, uint64_t size)
{
    ObjectInfo *info = find_object(key);
    uint64_t generation = ++last_generation;

    assert_true(size <= OBJECT_BYTES_MAX);
    CONTAINER_OF(info, Object, info)->key = key;
    *info = (ObjectInfo){generation, 1, size, crc32c(0, bytes_of(generation), size), .has_crc32c = true};
    return generation;
}

void origin_delete(const char *key)
{
    *find_object(key) = (ObjectInfo){0};
}

size_t origin_call_count(void)
{
    return call_count;
}

static OpenCall *open_call(size_t number)
{
    assert_true(number < call_count);
    return &calls[number];
}

const Call *origin_call(size_t number)
{
    return open_call(number)->call;
}

void origin_choose_version(size_t number)
{
    OpenCall *open = open_call(number);

    if (!open->has_version)
        open->info = *find_object(open->call->key);
    open->has_version = true;
}

void origin_fail(size_t number, ReadError error)
{
    Call *call = open_call(number)->call;

    memmove(&calls[number], &calls[number + 1], (--call_count - number) * sizeof(OpenCall));
    call->done(call, error);
}

void origin_damage_next_bytes(void)
{
    damages_next_bytes = true;
}

static ReadError answer(OpenCall *open)
{
    Call *call = open->call;
    Answer answer = {.info = open->info, .blob = text_slice("described")};
    uint64_t size = open->info.size;

    if (call->kind != CALL_LISTING &&
        (open->info.generation == 0 || (call->generation != 0 && call->generation != open->info.generation)))
        return ERROR_NOT_FOUND;
    if (call->kind == CALL_BYTES) {
        answer.offset = call->is_suffix ? size - MIN(size, call->length) : call->offset;
        if (answer.offset >= size)
            return ERROR_BAD_RANGE;
        answer.length = MIN(call->length, size - answer.offset);
    }

    uint64_t wanted = call->answered(call, &answer);
    open->is_answered = true;
    open->offset = answer.offset;
    open->end = answer.offset + MIN(wanted, answer.length);
    return ERROR_NONE;
}

void origin_send(size_t number, uint64_t most_bytes)
{
    OpenCall *open = open_call(number);

    origin_choose_version(number);
    ReadError error = open->is_cancelled ? ERROR_CANCELLED : open->is_answered ? ERROR_NONE : answer(open);
    size_t size = error == ERROR_NONE ? MIN(most_bytes, open->end - open->offset) : 0;

    if (size > 0) {
        _cleanup_free_ uint8_t *piece = memcpy(xmalloc(size), bytes_of(open->info.generation) + open->offset, size);

        piece[0] ^= damages_next_bytes;
        damages_next_bytes = false;
        open->offset += size;
        open->call->received(open->call, piece, size);
    }
    if (error != ERROR_NONE || open->offset == open->end)
        origin_fail(number, error);
}

static void start(Origin *origin, Call *call)
{
    assert_true(call_count < CALLS_MAX);
    calls[call_count++] = (OpenCall){.call = call};
    rig.calls_started++;
}

static void promote(Origin *origin, Call *call)
{
    rig.calls_promoted++;
}

static RunAdvice advise(Origin *origin)
{
    return (RunAdvice){.streams = 32};
}

static void cancel(Origin *origin, Call *call)
{
    for (size_t i = 0; i < call_count; i++)
        calls[i].is_cancelled |= calls[i].call == call;
}

/* No chain of tasks in the cache is this long. */
void rig_run(void)
{
    for (int turn = 0; turn < 8; turn++)
        loop_run_once(rig.loop, 0);
}

void rig_settle(void)
{
    for (rig_run(); !cache_is_idle(rig.cache); rig_run())
        if (call_count > 0)
            origin_send(0, UINT64_MAX);
        else
            loop_run_once(rig.loop, MILLISECOND);
}

int rig_set_up(void **state)
{
    static char *const directories[] = {"cache"};
    CacheOptions options = {.directories = directories,
                            .directory_count = 1,
                            .size = 64 * MIB,
                            .memory = 32 * MIB,
                            .worker_count = 1,
                            .disk_timeout = FOREVER};

    if (last_generation == 0)
        fill_randomly(&(uint64_t){0}, noise, sizeof(noise));
    memset(objects, 0, sizeof(objects));
    rig = (Rig){.loop = loop_new(), .origin = {start, promote, cancel, advise}};
    if (scratch_enter(state) < 0 || cache_open(&options, &rig.cache) < 0)
        return -1;
    cache_set_identity(rig.cache, "test");
    return cache_worker_new(rig.cache, 0, rig.loop, &rig.origin, &rig.worker);
}

int rig_tear_down(void **state)
{
    rig_settle();
    cache_worker_free(rig.worker);
    cache_close(rig.cache);
    loop_free(rig.loop);
    return scratch_leave(state);
}

static void count_wake(Task *task)
{
    CONTAINER_OF(task, Wake, task)->count++;
}

Wake wake_new(void)
{
    return (Wake){.task = {.run = count_wake, .loop = rig.loop}};
}
