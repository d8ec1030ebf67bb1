/* The read service, driven by a front end that closes its reads at any moment. ASan sees what outlives them. */
#include "daemon/service/read.h"
#include "tests/unit/fakes/origin.h"

#define CLIENT_COUNT 12
#define SEEDS 8
#define STEPS 1500

typedef struct Client {
    Read *read;
    ReadKind kind;
    ByteSpan asked, left;
    uint64_t required_generation; /* A condition, or 0. */
    uint64_t generation;          /* Once it streams. */
    bool is_waiting;
} Client;

static const char *const keys[] = {"data/tiny", "data/block", "data/large", "data/huge"};
static const uint64_t sizes[] = {100, MIB, 3 * MIB + 1, 12 * MIB};

static Settings settings = {.policy = {.metadata_ttl = MINUTE, .cache = true}};
static Service service = {.settings = &settings, .buffers.limit = MIB};
static Worker worker = {.service = &service};
static uint64_t bytes_checked, closed_while_waiting;

static ReadStatus judge(void *owner, const Version *version, ByteSpan *ret_span)
{
    const Client *client = owner;

    if (client->required_generation != 0 && client->required_generation != version->info.generation)
        return READ_CONDITION_FAILED;
    *ret_span = client->asked;
    return READ_READY;
}

static void wake(void *owner)
{
    Client *client = owner;

    assert_true(client->read && client->is_waiting);
    client->is_waiting = false;
}

static void start(Client *client, const char *key)
{
    static const ReadClient callbacks = {judge, wake};
    ReadRequest request = {
        .kind = client->kind,
        .bucket = "data",
        .key = key,
        .range = {RANGE_SPAN, client->asked.offset, client->asked.offset + client->asked.length - 1, 0},
        .listing = {"/storage/v1/b/data/o", key, false}};

    service.cache = rig.cache;
    worker.loop = rig.loop;
    worker.cache_worker = rig.worker;
    client->read = read_start(&worker, &request, &callbacks, client);
}

static void close_client(Client *client)
{
    closed_while_waiting += client->is_waiting;
    read_close(client->read);
    *client = (Client){0};
}

static void check_bytes(Client *client, const void *data, size_t size)
{
    assert_true(size <= client->left.length);
    assert_bytes_of(client->generation, client->left.offset, data, size);
    client->left = (ByteSpan){client->left.offset + size, client->left.length - size};
    bytes_checked += size;
}

/* These return whether the read goes on. */
static bool poll_head(Client *client)
{
    ReadHead head;
    ReadStatus status = read_poll(client->read, &head);

    client->is_waiting = status == READ_WAIT;
    if (status != READ_READY || client->kind != READ_BYTES)
        return client->is_waiting;

    client->generation = head.version->info.generation;
    client->left = head.span;
    for (size_t i = 0; head.plan.kind != PLAN_STREAM && i < head.plan.piece_count; i++)
        check_bytes(client, head.plan.pieces[i].iov_base, head.plan.pieces[i].iov_len);
    assert_int_equal(client->left.length > 0, head.plan.kind == PLAN_STREAM);
    return client->left.length > 0;
}

static bool read_piece(Client *client)
{
    static uint8_t buffer[300 * KIB];
    ssize_t count = read_body(client->read, buffer, sizeof(buffer));

    client->is_waiting = count == 0;
    if (count > 0)
        check_bytes(client, buffer, (size_t)count);
    return count >= 0 && client->left.length > 0;
}

static void move_client(Client *client, uint64_t *seed)
{
    if (!client->read) {
        size_t object = draw(seed, ELEMENTSOF(keys));
        uint64_t offset = draw(seed, 2) * draw(seed, sizes[object]);

        client->kind = draw(seed, 2) ? READ_BYTES : (ReadKind)draw(seed, READ_LISTING + 1);
        client->asked = (ByteSpan){offset, 1 + draw(seed, sizes[object] - offset)};
        start(client, keys[object]);
    } else if (draw(seed, 8) == 0 || !(client->generation ? read_piece(client) : poll_head(client)))
        close_client(client);
}

static void move_origin(uint64_t *seed)
{
    static const ReadError errors[] = {ERROR_UNAVAILABLE, ERROR_DENIED, ERROR_CANCELLED};
    size_t object = draw(seed, ELEMENTSOF(keys));

    if (draw(seed, 40) == 0)
        origin_put(keys[object], sizes[object]);
    else if (draw(seed, 40) == 0)
        clock_skip(MINUTE);
    else if (origin_call_count() > 0 && draw(seed, 20) == 0)
        origin_fail(draw(seed, origin_call_count()), errors[draw(seed, ELEMENTSOF(errors))]);
    else if (origin_call_count() > 0)
        origin_send(draw(seed, origin_call_count()), draw(seed, 2 * MIB));
}

static bool has_seen_enough(void)
{
    return bytes_checked > 10 * MIB && closed_while_waiting > 100;
}

static void reads_may_be_closed_at_any_moment(void **state)
{
    Client clients[CLIENT_COUNT] = {0};

    /* How far a round gets depends on the disk's speed, so a slow machine needs more of them. */
    for (uint64_t round = 0, seed = 0; round < SEEDS || (!has_seen_enough() && round < 20 * SEEDS);
         seed = ++round << 32) {
        for (size_t i = 0; i < ELEMENTSOF(keys); i++)
            origin_put(keys[i], sizes[i]);

        for (int step = 0; step < STEPS; step++) {
            move_client(&clients[draw(&seed, CLIENT_COUNT)], &seed);
            if (draw(&seed, 3) == 0)
                move_origin(&seed);
            if (draw(&seed, 2) == 0)
                loop_run_once(rig.loop, 0);
        }
        for (size_t i = 0; i < CLIENT_COUNT; i++)
            close_client(&clients[i]);
        clock_skip(SECOND);
        rig_settle();
    }
    assert_true(has_seen_enough());
    assert_int_equal(service.buffers.used, 0);
}

static ReadStatus read_if_generation(uint64_t generation)
{
    Client client = {.kind = READ_BYTES, .asked = {0, 1}, .required_generation = generation};
    ReadStatus status;
    ReadHead head;

    start(&client, keys[0]);
    while ((client.is_waiting = (status = read_poll(client.read, &head)) == READ_WAIT))
        rig_settle();
    close_client(&client);
    return status;
}

static void no_condition_is_failed_on_trust_alone(void **state)
{
    uint64_t old = origin_put(keys[0], KIB);

    assert_int_equal(read_if_generation(old), READ_READY);
    assert_int_equal(read_if_generation(origin_put(keys[0], KIB)), READ_READY);
    assert_int_equal(read_if_generation(old), READ_CONDITION_FAILED);
}

static void settings_keep_a_read_from_the_origin(void **state)
{
    settings.allow_bucket = (TextList){(char *[]){"models"}, 1};
    assert_int_equal(read_if_generation(0), READ_DENIED);
    settings.allow_bucket = (TextList){0};

    settings.policy.cache = false;
    assert_int_equal(read_if_generation(0), READ_NOT_CACHEABLE);
    settings.policy.cache = true;
    assert_int_equal(rig.calls_started, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(reads_may_be_closed_at_any_moment),
        rig_test(no_condition_is_failed_on_trust_alone),
        rig_test(settings_keep_a_read_from_the_origin),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
