#include "bench/origin/bucket.h"

#include <inttypes.h>
#include <stdio.h>

#include "bench/origin/counters.h"
#include "bench/origin/object.h"

#define PAGE_OBJECTS_MAX ((uint64_t)1000)
#define NUMBER_DIGITS_MIN 6
#define LOCATION "\"location\":\"US-CENTRAL1\",\"locationType\":\"region\""

typedef struct Folder {
    const char *path; /* Not terminated at its end. */
    int path_size;
    int digits;
    uint64_t count, each;
} Folder;

bool reply_with_bucket(Exchange *exchange)
{
    return exchange_send_json(
        exchange, "{\"kind\":\"storage#bucket\",\"name\":\"bench\",\"storageClass\":\"STANDARD\"," LOCATION "}");
}

bool reply_with_storage_layout(Exchange *exchange)
{
    return exchange_send_json(exchange, "{\"kind\":\"storage#storageLayout\",\"bucket\":\"bench\"," LOCATION "}");
}

static bool find_folder(const char *name, Folder *ret)
{
    uint64_t count, each;
    const char *rest = name ? object_skip_folder(name, &count, &each) : NULL;
    if (!rest || count == 0)
        return false;

    int digits = snprintf(NULL, 0, "%" PRIu64, count - 1);
    *ret = (Folder){name, (int)(rest - name), MAX(digits, NUMBER_DIGITS_MIN), count, each};
    return true;
}

static char *name_in(const Folder *folder, uint64_t number)
{
    if (folder->each > 0)
        return xasprintf("%.*s%0*" PRIu64 "/%0*" PRIu64, folder->path_size, folder->path, folder->digits,
                         number / folder->each, folder->digits, number);
    return xasprintf("%.*s%0*" PRIu64, folder->path_size, folder->path, folder->digits, number);
}

/* Returns how many of the folder's names sort before the bound. */
static uint64_t count_before(const Folder *folder, const char *bound)
{
    uint64_t low = 0, high = folder->count;

    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        _cleanup_free_ char *name = name_in(folder, middle);

        if (strcmp(name, bound) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static uint64_t number_parameter(const Exchange *exchange, const char *name)
{
    _cleanup_free_ char *text = exchange_parameter(exchange, name);

    return text ? strtoull(text, NULL, 10) : 0;
}

/* Replies with the first page of the objects from `first` up to `end`. */
static bool reply_with_page(Exchange *exchange, const Folder *folder, uint64_t first, uint64_t end)
{
    _cleanup_(buffer_clear) Buffer json = {0};
    uint64_t asked = number_parameter(exchange, "maxResults") ?: PAGE_OBJECTS_MAX;
    uint64_t page_end = first + MIN(asked, PAGE_OBJECTS_MAX);
    _cleanup_free_ char *fields = exchange_parameter(exchange, "fields");

    buffer_append_text(&json, "{\"kind\":\"storage#objects\"");
    if (page_end < end)
        buffer_printf(&json, ",\"nextPageToken\":\"%" PRIu64 "\"", page_end);
    for (uint64_t number = first; number < MIN(page_end, end); number++) {
        _cleanup_free_ char *name = name_in(folder, number);
        Object object;

        if (!object_find(name, &object))
            return exchange_send_error(exchange, "400 Bad prefix");
        buffer_append_text(&json, number == first ? ",\"items\":[" : ",");
        object_append_resource(&object, strstr(fields ?: "", "items("), &json);
    }
    buffer_append_text(&json, first < end ? "]}" : "}");
    return exchange_send_json(exchange, json.data);
}

static bool reply_with_subfolders(Exchange *exchange, const Folder *folder)
{
    _cleanup_(buffer_clear) Buffer json = {0};
    uint64_t first = number_parameter(exchange, "pageToken"), page_end = first + PAGE_OBJECTS_MAX * folder->each;

    buffer_append_text(&json, "{\"kind\":\"storage#objects\"");
    if (page_end < folder->count)
        buffer_printf(&json, ",\"nextPageToken\":\"%" PRIu64 "\"", page_end);
    buffer_append_text(&json, ",\"prefixes\":[");
    for (uint64_t number = first; number < MIN(page_end, folder->count); number += folder->each) {
        _cleanup_free_ char *name = name_in(folder, number);

        buffer_printf(&json, "%s\"%.*s\"", number > first ? "," : "", (int)strlen(name) - folder->digits, name);
    }
    buffer_append_text(&json, "]}");
    return exchange_send_json(exchange, json.data);
}

bool reply_with_listing(Exchange *exchange)
{
    _cleanup_free_ char *prefix = exchange_parameter(exchange, "prefix") ?: xstrdup("");
    _cleanup_free_ char *start_offset = exchange_parameter(exchange, "startOffset");
    _cleanup_free_ char *end_offset = exchange_parameter(exchange, "endOffset");
    _cleanup_free_ char *delimiter = exchange_parameter(exchange, "delimiter");
    _cleanup_free_ char *past_prefix = xasprintf("%s\xff", prefix);
    Folder folder = {0};

    counters.listings++;
    if (!find_folder(prefix, &folder) && !find_folder(start_offset, &folder))
        return reply_with_page(exchange, &folder, 0, 0);
    if (folder.each > 0 && !isempty(delimiter) && strlen(prefix) == (size_t)folder.path_size)
        return reply_with_subfolders(exchange, &folder);

    const char *from = start_offset && strcmp(start_offset, prefix) > 0 ? start_offset : prefix;
    const char *to = end_offset && *end_offset && strcmp(end_offset, past_prefix) < 0 ? end_offset : past_prefix;
    uint64_t first = number_parameter(exchange, "pageToken") ?: count_before(&folder, from);
    return reply_with_page(exchange, &folder, first, count_before(&folder, to));
}
