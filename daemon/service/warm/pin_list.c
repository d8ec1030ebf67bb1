#include "daemon/service/warm/pin_list.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/table.h"
#include "base/thread.h"
#include "daemon/service/usage/process.h"

#define FILE_NAME "pins"

/* A line that begins so names who made the pins that follow it. */
#define MAKER_WORD "by "

#define PINS_SHOWN 1000

typedef struct Seen {
    UT_hash_handle hh;
} Seen;

typedef struct PinCursor {
    size_t position;
    char maker[JOB_NAME_MAX + 1];
    WarmSource source;
} PinCursor;

static size_t count_lines(const Buffer *lines)
{
    size_t count = 0;

    for (size_t i = 0; i < lines->size; i++)
        count += lines->data[i] == '\n';
    return count;
}

/* Moves past the line, if it names a maker. */
static bool take_maker(const Buffer *lines, PinCursor *cursor)
{
    const char *line = lines->data + cursor->position, *name = startswith(line, MAKER_WORD);
    size_t length = strcspn(line, "\n");

    if (!name || line[length] != '\n')
        return false;
    snprintf(cursor->maker, sizeof(cursor->maker), "%.*s", (int)strcspn(name, "\r\n"), name);
    if (!job_name_is_valid(cursor->maker))
        *cursor->maker = '\0';
    cursor->position += length + 1;
    return true;
}

/* `last` is the maker that the lines have named last. */
static void append_maker(Buffer *lines, PinCursor *last, const char *maker)
{
    if (streq(last->maker, maker))
        return;
    snprintf(last->maker, sizeof(last->maker), "%s", maker);
    buffer_printf(lines, MAKER_WORD "%s\n", maker);
}

/* Frees the last pin's source, and reads the next. */
static bool pin_list_next(const PinList *pins, PinCursor *cursor)
{
    source_clear(&cursor->source);
    while (cursor->position < pins->lines.size)
        if (!take_maker(&pins->lines, cursor) && !source_read_line(&pins->lines, &cursor->position, &cursor->source))
            return true;
    return false;
}

void pin_list_load(PinList *pins, const char *state_dir)
{
    _cleanup_(buffer_clear) Buffer text = {0};

    *pins = (PinList){.directory = state_dir ? xstrdup(state_dir) : NULL};
    if (!state_dir)
        return;

    _cleanup_free_ char *path = xasprintf("%s/" FILE_NAME, state_dir);
    int r = file_read(path, &text);
    if (r < 0 && r != -ENOENT) {
        log_warning("cannot read %s: %s; pins cannot be changed or refilled", path, strerror(-r));
        pins->error = r;
        return;
    }

    PinCursor cursor = {0}, last = {0};
    for (size_t number = 1; cursor.position < text.size; number++) {
        _cleanup_(source_clear) WarmSource source = {0};

        if (take_maker(&text, &cursor))
            continue;

        const char *problem = source_read_line(&text, &cursor.position, &source);
        if (problem) {
            log_warning_limited("%s:%zu: ignoring this pin: %s", path, number, problem);
            continue;
        }
        append_maker(&pins->lines, &last, cursor.maker);
        source_append_line(&pins->lines, &source);
    }
}

void pin_list_clear(PinList *pins)
{
    assert(!pins->saved);
    free(pins->directory);
    buffer_clear(&pins->lines);
}

static void finish_save(Task *task)
{
    PinList *pins = CONTAINER_OF(task, PinList, finish);

    pthread_join(pins->thread, NULL);
    buffer_clear(pins->save_error == 0 ? &pins->lines : &pins->next_lines);
    if (pins->save_error == 0)
        pins->lines = pins->next_lines;
    pins->next_lines = (Buffer){0};
    TAKE_PTR(pins->saved)(pins, pins->save_error);
}

static void *write_file(void *context)
{
    PinList *pins = context;
    Slice text = {pins->next_lines.data, pins->next_lines.size};

    pins->save_error = pins->directory ? pins->error : -ENOTDIR;
    if (pins->save_error == 0)
        pins->save_error = file_replace(pins->directory, FILE_NAME, text);
    task_post(&pins->finish);
    return NULL;
}

void pin_list_save(PinList *pins, Buffer *lines, Loop *loop, void (*saved)(PinList *pins, int error))
{
    assert(!pins->saved);
    pins->saved = saved;
    pins->next_lines = *lines;
    *lines = (Buffer){0};
    pins->finish = (Task){.run = finish_save, .loop = loop};
    pins->thread = thread_start("pin-file", write_file, pins);
}

/* Appends the lines of both, without repeats, so a pin keeps its first maker. Every line must end with a line break. */
static void merge(const Buffer *present, const Buffer *added, const char *maker, Buffer *out)
{
    _cleanup_free_ Seen *entries = xcalloc(count_lines(present) + count_lines(added) + 1, sizeof(Seen));
    Seen *table = NULL, *next = entries, *found;
    const Buffer *both[] = {present, added};
    PinCursor last = {0};

    for (size_t i = 0; i < ELEMENTSOF(both); i++)
        for (PinCursor cursor = {0}; cursor.position < both[i]->size;) {
            if (take_maker(both[i], &cursor))
                continue;

            const char *line = both[i]->data + cursor.position;
            size_t length = strcspn(line, "\n") + 1;
            cursor.position += length;
            HASH_FIND(hh, table, line, length, found);
            if (found)
                continue;
            HASH_ADD_KEYPTR(hh, table, line, length, next);
            next++;
            append_maker(out, &last, both[i] == added ? maker : cursor.maker);
            buffer_append(out, line, length);
        }
    HASH_CLEAR(hh, table);
}

int pin_list_with(const PinList *pins, const Buffer *lines, const char *maker, uint64_t size_max, Buffer *out)
{
    if (lines->size > size_max)
        return -E2BIG;
    merge(&pins->lines, lines, maker, out);
    return out->size > size_max ? -E2BIG : 0;
}

static void add_maker(json_t *makers, const char *maker)
{
    if (*maker)
        json_object_set_new(makers, maker, json_integer(json_integer_value(json_object_get(makers, maker)) + 1));
}

size_t pin_list_without(const PinList *pins, const char *prefix, Buffer *out, json_t *makers)
{
    PinCursor last = {0};
    size_t removed = 0;

    for (PinCursor cursor = {0}; pin_list_next(pins, &cursor);)
        if (startswith(cursor.source.text, prefix)) {
            add_maker(makers, cursor.maker);
            removed++;
        } else {
            append_maker(out, &last, cursor.maker);
            source_append_line(out, &cursor.source);
        }
    return removed;
}

char *pin_list_find_wider(const PinList *pins, const char *prefix)
{
    for (PinCursor cursor = {0}; pin_list_next(pins, &cursor);)
        if (cursor.source.kind != SOURCE_OBJECT && strncmp(prefix, cursor.source.text, cursor.source.stem_length) == 0)
            return cursor.source.text;
    return NULL;
}

void pin_list_describe(const PinList *pins, json_t *out)
{
    json_t *urls = json_array(), *makers = json_array();
    json_int_t count = 0;

    for (PinCursor cursor = {0}; pin_list_next(pins, &cursor); count++)
        if (count < PINS_SHOWN) {
            json_array_append_new(urls, json_sprintf("gs://%s", cursor.source.text));
            json_array_append_new(makers, json_string(cursor.maker));
        }
    json_object_set_new(out, "pins", urls);
    json_object_set_new(out, "pin_makers", makers);
    json_object_set_new(out, "pin_count", json_integer(count));
}

void pin_makers_append(json_t *makers, Buffer *out)
{
    const char *maker, *before = ", made by ";
    const json_t *count;

    buffer_append_text(out, "");
    json_object_foreach (makers, maker, count) {
        buffer_append_text(out, before);
        buffer_append_escaped(out, maker);
        before = " and ";
    }
}

void pin_list_apply(const PinList *pins, CacheWorker *cache_worker, CacheScan *scan)
{
    _cleanup_free_ Selection *selections = xcalloc(count_lines(&pins->lines) + 1, sizeof(Selection));
    size_t count = 0;

    for (PinCursor cursor = {0}; pin_list_next(pins, &cursor);)
        selections[count++] =
            (Selection){xstrndup(cursor.source.text, cursor.source.stem_length), cursor.source.kind != SOURCE_OBJECT};
    cache_set_pins(cache_worker, selections, count, scan);
    while (count > 0)
        free((char *)selections[--count].key);
}
