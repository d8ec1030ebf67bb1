#include "daemon/service/warm/source_list.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "base/thread.h"
#include "daemon/service/warm/source.h"

#define CHUNK_BYTES (64 * KIB)

static void note_lines(SourceList *list, const Buffer *lines)
{
    if (!list->first_source && lines->size > 0) {
        _cleanup_(source_clear) WarmSource first = {0};

        source_read_line(lines, &(size_t){0}, &first);
        list->first_source = TAKE_PTR(first.text);
    }
    list->size += lines->size;
}

SourceList *source_list_new(Budget *budget, Buffer *lines)
{
    if (budget && !budget_take(budget, lines->size))
        return NULL;

    SourceList *list = xnew(SourceList);
    *list = (SourceList){.budget = budget, .lines = *lines, .fd = -1};
    *lines = (Buffer){0};
    note_lines(list, &list->lines);
    return list;
}

static void release_memory(SourceList *list)
{
    if (list->budget)
        budget_give(list->budget, list->lines.size);
    buffer_clear(&list->lines);
}

static void *close_file(void *context)
{
    _cleanup_free_ int *fd = context;

    close(*fd);
    return NULL;
}

/* Closing deletes the file, which takes a while for a large one. */
static void close_in_background(int fd)
{
    int *copy = xnew(int);

    *copy = fd;
    pthread_detach(thread_start("file", close_file, copy));
}

void source_list_free(SourceList *list)
{
    if (!list)
        return;
    release_memory(list);
    if (list->fd >= 0)
        close_in_background(list->fd);
    free(list->first_source);
    free(list);
}

static int write_at(int fd, const Buffer *lines, uint64_t offset)
{
    for (size_t done = 0; done < lines->size;) {
        ssize_t count = pwrite(fd, lines->data + done, lines->size - done, (off_t)(offset + done));

        if (count < 0)
            return -errno;
        done += (size_t)count;
    }
    return 0;
}

static int move_to_file(SourceList *list, const char *directory)
{
    int r = directory ? make_directories(directory) : -E2BIG;
    if (r < 0)
        return r;

    _cleanup_free_ char *path = xasprintf("%s/list-XXXXXX", directory);
    _cleanup_(closep) int fd = mkostemp(path, O_CLOEXEC);
    r = fd < 0 || unlink(path) < 0 ? -errno : write_at(fd, &list->lines, 0);
    if (r < 0)
        return r;

    release_memory(list);
    list->fd = fd;
    fd = -1;
    return 0;
}

int source_list_append(SourceList *list, const Buffer *lines, const char *directory)
{
    int r = 0;

    if (list->fd < 0 && list->size + lines->size <= list->budget->limit / LIST_BUDGET_DIVISOR &&
        budget_take(list->budget, lines->size))
        buffer_append(&list->lines, lines->data, lines->size);
    else
        r = (list->fd < 0 ? move_to_file(list, directory) : 0) ?: write_at(list->fd, lines, list->size);
    if (r == 0)
        note_lines(list, lines);
    return r;
}

int source_list_read(const SourceList *list, uint64_t offset, Buffer *chunk)
{
    size_t size = MIN(list->size - offset, CHUNK_BYTES);

    assert(offset < list->size);
    chunk->size = 0;

    char *data = buffer_extend(chunk, size);
    ssize_t count = (ssize_t)size;
    if (list->fd < 0)
        memcpy(data, list->lines.data + offset, size);
    else
        count = pread(list->fd, data, size, (off_t)offset);

    const char *last_break = count > 0 ? memrchr(data, '\n', (size_t)count) : NULL;
    chunk->size = last_break ? (size_t)(last_break + 1 - data) : 0;
    data[chunk->size] = '\0';
    return last_break ? 0 : count < 0 ? -errno : -EIO;
}
