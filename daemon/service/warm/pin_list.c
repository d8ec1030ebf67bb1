#include "daemon/service/warm/pin_list.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/table.h"
#include "base/thread.h"

#define FILE_NAME "pins"

typedef struct Seen {
    UT_hash_handle hh;
} Seen;

static size_t count_lines(const Buffer *lines)
{
    size_t count = 0;

    for (size_t i = 0; i < lines->size; i++)
        count += lines->data[i] == '\n';
    return count;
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

    for (size_t position = 0, number = 1; position < text.size; number++) {
        _cleanup_(source_clear) WarmSource source = {0};
        const char *problem = source_read_line(&text, &position, &source);

        if (problem)
            log_warning_limited("%s:%zu: ignoring this pin: %s", path, number, problem);
        else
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

/* Appends the lines of both, without repeats. Every line must end with a line break. */
static void merge(const Buffer *first, const Buffer *second, Buffer *out)
{
    _cleanup_free_ Seen *entries = xcalloc(count_lines(first) + count_lines(second) + 1, sizeof(Seen));
    Seen *table = NULL, *next = entries, *found;
    const Buffer *both[] = {first, second};

    for (size_t i = 0; i < ELEMENTSOF(both); i++)
        for (size_t position = 0, length; position < both[i]->size; position += length) {
            const char *line = both[i]->data + position;

            length = strcspn(line, "\n") + 1;
            HASH_FIND(hh, table, line, length, found);
            if (found)
                continue;
            HASH_ADD_KEYPTR(hh, table, line, length, next);
            next++;
            buffer_append(out, line, length);
        }
    HASH_CLEAR(hh, table);
}

int pin_list_with(const PinList *pins, const Buffer *lines, uint64_t size_max, Buffer *out)
{
    if (lines->size > size_max)
        return -E2BIG;
    merge(&pins->lines, lines, out);
    return out->size > size_max ? -E2BIG : 0;
}

size_t pin_list_without(const PinList *pins, const char *prefix, Buffer *out)
{
    size_t removed = 0;

    for (size_t position = 0; position < pins->lines.size;) {
        _cleanup_(source_clear) WarmSource source = {0};

        source_read_line(&pins->lines, &position, &source);
        if (startswith(source.text, prefix))
            removed++;
        else
            source_append_line(out, &source);
    }
    return removed;
}

char *pin_list_find_wider(const PinList *pins, const char *prefix)
{
    for (size_t position = 0; position < pins->lines.size;) {
        _cleanup_(source_clear) WarmSource source = {0};

        source_read_line(&pins->lines, &position, &source);
        if (source.kind != SOURCE_OBJECT && strncmp(prefix, source.text, source.stem_length) == 0)
            return TAKE_PTR(source.text);
    }
    return NULL;
}

void pin_list_apply(const PinList *pins, CacheWorker *cache_worker, CacheScan *scan)
{
    _cleanup_free_ Selection *selections = xcalloc(count_lines(&pins->lines) + 1, sizeof(Selection));
    size_t count = 0;

    for (size_t position = 0; position < pins->lines.size;) {
        WarmSource source = {0};

        source_read_line(&pins->lines, &position, &source);
        source.text[source.stem_length] = '\0';
        selections[count++] = (Selection){source.text, source.kind != SOURCE_OBJECT};
    }
    cache_set_pins(cache_worker, selections, count, scan);
    while (count > 0)
        free((char *)selections[--count].key);
}
