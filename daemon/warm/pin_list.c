#include "daemon/warm/pin_list.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/table.h"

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
    free(pins->directory);
    buffer_clear(&pins->lines);
}

static int replace(PinList *pins, Buffer *lines)
{
    if (pins->error < 0 || !pins->directory)
        return pins->error < 0 ? pins->error : -ENOTDIR;

    int r = file_replace(pins->directory, FILE_NAME, (Slice){lines->data, lines->size});
    if (r < 0)
        return r;
    buffer_clear(&pins->lines);
    pins->lines = *lines;
    *lines = (Buffer){0};
    return 0;
}

/* Both end every line with a line break. */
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

int pin_list_add(PinList *pins, const Buffer *lines, uint64_t largest_size)
{
    _cleanup_(buffer_clear) Buffer merged = {0};

    if (lines->size > largest_size)
        return -E2BIG;
    merge(&pins->lines, lines, &merged);
    return merged.size > largest_size ? -E2BIG : replace(pins, &merged);
}

int pin_list_remove(PinList *pins, const char *prefix)
{
    _cleanup_(buffer_clear) Buffer kept = {0};
    int removed = 0;

    for (size_t position = 0; position < pins->lines.size;) {
        _cleanup_(source_clear) WarmSource source = {0};

        source_read_line(&pins->lines, &position, &source);
        if (startswith(source.text, prefix))
            removed++;
        else
            source_append_line(&kept, &source);
    }

    int r = removed > 0 ? replace(pins, &kept) : 0;
    return r < 0 ? r : removed;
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

void pin_list_apply(const PinList *pins, Lane *lane, CacheScan *scan)
{
    _cleanup_free_ Selection *selections = xcalloc(count_lines(&pins->lines) + 1, sizeof(Selection));
    size_t count = 0;

    for (size_t position = 0; position < pins->lines.size;) {
        WarmSource source = {0};

        source_read_line(&pins->lines, &position, &source);
        source.text[source.stem_length] = '\0';
        selections[count++] = (Selection){source.text, source.kind != SOURCE_OBJECT};
    }
    cache_set_pins(lane, selections, count, scan);
    while (count > 0)
        free((char *)selections[--count].key);
}
