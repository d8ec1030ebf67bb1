#include "daemon/service/dataset/judge.h"

#include "base/checksum.h"

/* A first page passes if one in this many of its objects has been read, and a later one with half as many. */
#define SHARE_DIVISOR 32
#define FIRST_PAGE_READS_MIN 8
/* Objects are fetched up to this many mean gaps beyond a page's outermost reads, where a range of names may end. */
#define MARGIN_GAPS 4
#define SIZE_TOLERANCE 4

/* The part of a page from its first read to its last, and what the whole page holds. */
typedef struct Census {
    size_t first_read, last_read;
    size_t reads;
    size_t members, members_between; /* Objects like those that were read, themselves included. */
} Census;

void misses_add(Misses *misses, const char *key, uint64_t size)
{
    size_t place = misses->count++ % PROBE_MISSES;

    free(misses->keys[place]);
    misses->keys[place] = xstrdup(key);
    misses->sizes[place] = size;
}

bool misses_call_for_probe(const Misses *misses)
{
    return misses->count >= MAX(misses->probe_due_at, PROBE_MISSES);
}

void misses_clear(Misses *misses)
{
    for (size_t i = 0; i < PROBE_MISSES; i++)
        free(misses->keys[i]);
    *misses = (Misses){0};
}

/* Compares misses that are far apart, since parallel readers finish a little out of turn. */
static bool misses_ascend(const Misses *misses)
{
    size_t pairs = PROBE_MISSES / 2, rises = 0;

    for (size_t i = 0; i < pairs; i++)
        rises += strcmp(misses->keys[(misses->count + i) % PROBE_MISSES],
                        misses->keys[(misses->count + i + pairs) % PROBE_MISSES]) < 0;
    return rises >= pairs * 7 / 8;
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static char *common_folder(const char *a, const char *b)
{
    size_t length = 0;

    for (size_t i = 0; a[i] && a[i] == b[i]; i++)
        if (a[i] == '/')
            length = i + 1;
    return xstrndup(a, length);
}

void survey_begin(Survey *survey, Misses *misses)
{
    char *sorted[PROBE_MISSES];

    assert(misses_call_for_probe(misses));
    memcpy(sorted, misses->keys, sizeof(sorted));
    qsort(sorted, PROBE_MISSES, sizeof(*sorted), compare_keys);

    /* Start at another rank each time, so that stray reads cannot spoil every probe; but leave enough reads after it.
     */
    size_t rank = (2 + 7 * (size_t)misses->probes++) % (PROBE_MISSES - FIRST_PAGE_READS_MIN);
    *survey = (Survey){.folder = common_folder(sorted[0], sorted[PROBE_MISSES - 1]),
                       .first_key = xstrdup(sorted[rank]),
                       .misses_ascend = misses_ascend(misses),
                       .size_min = UINT64_MAX};
}

void survey_clear(Survey *survey)
{
    free(survey->folder);
    free(survey->first_key);
    *survey = (Survey){0};
}

/* A number after the last dot, as in "part.0017", is no extension. */
static uint64_t hash_extension(const char *key)
{
    const char *dot = strrchr(strrchr(key, '/'), '.');

    return dot && dot[1 + strspn(dot + 1, "0123456789")] ? hash64(dot, strlen(dot), 0) : 0;
}

static bool knows_extension(const Survey *survey, uint64_t extension)
{
    for (size_t i = 0; i < survey->extension_count; i++)
        if (survey->extensions[i] == extension)
            return true;
    return false;
}

static void learn(Survey *survey, const PageObject *object)
{
    uint64_t extension = hash_extension(object->key);

    if (!knows_extension(survey, extension) && survey->extension_count < EXTENSIONS_MAX)
        survey->extensions[survey->extension_count++] = extension;
    survey->size_min = MIN(survey->size_min, object->size);
    survey->size_max = MAX(survey->size_max, object->size);
}

static bool is_member(const Survey *survey, const PageObject *object)
{
    if (object->state != OBJECT_ABSENT)
        return object->state != OBJECT_IGNORED;
    return object->size >= MAX(survey->size_min / SIZE_TOLERANCE, 1) &&
           object->size <= MIN(survey->size_max * SIZE_TOLERANCE, DATASET_OBJECT_BYTES_MAX) &&
           knows_extension(survey, hash_extension(object->key));
}

static Census take_census(Survey *survey, const PageObject *objects, size_t count)
{
    Census census = {0};

    for (size_t i = 0; i < count; i++)
        if (objects[i].state == OBJECT_READ) {
            learn(survey, &objects[i]);
            census.first_read = census.reads++ == 0 ? i : census.first_read;
            census.last_read = i;
        }
    for (size_t i = 0; i < count; i++)
        if (is_member(survey, &objects[i])) {
            census.members++;
            census.members_between += i >= census.first_read && i <= census.last_read;
        }
    return census;
}

/* A job that ascends but skips many names is left alone: the names behind it are not wanted, and nothing tells which of
 * those ahead are. */
static ReadOrder judge_first_page(const Survey *survey, const Census *census)
{
    if (!survey->misses_ascend)
        return census->reads >= survey->reads_needed ? READ_ORDER_SHUFFLED : READ_ORDER_UNKNOWN;
    return census->reads >= FIRST_PAGE_READS_MIN && 4 * census->reads >= 3 * census->members_between
               ? READ_ORDER_ASCENDING
               : READ_ORDER_UNKNOWN;
}

static size_t want(const Survey *survey, PageObject *objects, size_t from, size_t to)
{
    size_t wanted = 0;

    for (PageObject *object = objects + from; object < objects + to; object++) {
        object->is_wanted = object->state == OBJECT_ABSENT && is_member(survey, object);
        wanted += object->is_wanted;
    }
    return wanted;
}

size_t survey_judge_page(Survey *survey, PageObject *objects, size_t count)
{
    Census census = take_census(survey, objects, count);
    bool is_first = survey->order == READ_ORDER_UNKNOWN;

    survey->reads = census.reads;
    survey->reads_needed = is_first ? MAX(DIV_ROUND_UP(census.members, SHARE_DIVISOR), FIRST_PAGE_READS_MIN)
                                    : MAX(census.members / SHARE_DIVISOR / 2, 1);

    ReadOrder order = is_first ? judge_first_page(survey, &census) : survey->order;
    size_t wanted = 0;
    if (order == READ_ORDER_ASCENDING)
        wanted = want(survey, objects, census.reads > 0 ? census.last_read : 0, count);
    else if (order == READ_ORDER_SHUFFLED && census.reads >= survey->reads_needed) {
        size_t margin = MARGIN_GAPS * (census.last_read - census.first_read + 1) / census.reads;

        wanted = want(survey, objects, census.first_read - MIN(margin, census.first_read),
                      MIN(census.last_read + margin + 1, count));
    }
    if (wanted > 0)
        survey->order = order;
    return wanted;
}

/* After a page with too few reads, waits until it should have enough if the misses go on as they have. */
void survey_end(const Survey *survey, Misses *misses)
{
    uint64_t wait = PROBE_WAIT_MAX;

    if (survey->order != READ_ORDER_UNKNOWN)
        wait = PROBE_MISSES;
    else if (survey->reads > 0 && survey->reads < survey->reads_needed)
        wait = misses->count * (survey->reads_needed - survey->reads) / survey->reads;
    else if (survey->reads > 0)
        wait = misses->count;
    misses->probe_due_at = misses->count + CLAMP(wait, PROBE_MISSES, PROBE_WAIT_MAX);
}

void allowance_earn(Allowance *allowance, ReadOrder order, uint64_t size)
{
    uint64_t factor = order == READ_ORDER_ASCENDING ? ASCENDING_CREDIT : SHUFFLED_CREDIT;

    allowance->credit.objects += factor;
    allowance->credit.bytes += factor * size;
}

bool allowance_covers(const Allowance *allowance, ReadOrder order, bool is_capped, uint64_t size)
{
    return allowance->credit.objects > 0 && allowance->credit.bytes >= size &&
           !(is_capped && allowance->unread.bytes + size > CAPPED_LEAD_BYTES_MAX) &&
           !(order == READ_ORDER_ASCENDING && allowance->unread.objects >= ASCENDING_LEAD_MAX);
}

void allowance_spend(Allowance *allowance, uint64_t size)
{
    assert(allowance->credit.objects > 0 && allowance->credit.bytes >= size);
    allowance->credit.objects--;
    allowance->credit.bytes -= size;
    allowance->unread.objects++;
    allowance->unread.bytes += size;
}

void allowance_settle(Allowance *allowance, uint64_t size)
{
    allowance->unread.objects -= MIN(allowance->unread.objects, 1);
    allowance->unread.bytes -= MIN(allowance->unread.bytes, size);
}
