#include "daemon/service/warm/sums.h"

#include "daemon/service/warm/job.h"
#include "protocol/text.h"

#define SUMS "objects bytes cached_objects cached_bytes fetched_bytes failed room_bytes pinned_bytes pin_room_bytes"

/* A warm has the last of these states that it has on any member. */
static size_t rank_state(const json_t *state)
{
    static const char *const states[] = {"done", "abandoned", "cancelled", "running"};
    size_t rank = ELEMENTSOF(states) - 1;

    while (rank > 0 && !streq(json_string_value(state) ?: "", states[rank]))
        rank--;
    return rank;
}

static bool replaces(const char *name, const json_t *own, const json_t *other)
{
    if (is_one_of(name, "cut_short waiting"))
        return json_is_true(other);
    if (streq(name, "counted"))
        return json_is_false(other);
    if (streq(name, "state"))
        return rank_state(other) > rank_state(own);
    if (streq(name, "pins"))
        return json_integer_value(other) > json_integer_value(own);
    return streq(name, "wider_pin") && json_is_string(other);
}

static void add_count(json_t *total, json_int_t count)
{
    json_int_t sum;

    json_integer_set(total, __builtin_add_overflow(json_integer_value(total), count, &sum) ? INT64_MAX : sum);
}

static bool array_has(const json_t *array, const json_t *item)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_equal(json_array_get(array, i), item))
            return true;
    return false;
}

/* Every member lists for itself, so all of them meet the same failure of a listing. It counts once. */
static void add_failures(json_t *totals, const json_t *others)
{
    json_t *failures = json_object_get(totals, "failures");

    for (size_t i = 0; i < MIN(json_array_size(others), JOB_FAILURES_NAMED); i++)
        if (array_has(failures, json_array_get(others, i)))
            add_count(json_object_get(totals, "failed"), -1);
        else if (json_array_size(failures) < JOB_FAILURES_NAMED)
            json_array_append(failures, json_array_get(others, i));
}

void sums_add(json_t *totals, const json_t *other)
{
    const char *name;
    json_t *own;

    json_object_foreach (totals, name, own) {
        json_t *value = json_object_get(other, name);

        if (is_one_of(name, SUMS))
            add_count(own, MAX(json_integer_value(value), 0));
        else if (replaces(name, own, value))
            json_object_set(totals, name, value);
    }
    add_failures(totals, json_object_get(other, "failures"));
}
