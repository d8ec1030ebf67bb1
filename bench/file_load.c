/* Reads gs://bench as files under a root, as training code does. It checks the bytes, and prints JSON. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/clock.h"
#include "bench/support/content.h"
#include "bench/support/wire.h"

#define USAGE                                                                                                  \
    "usage: file_load ROOT read NAME READERS LIMIT_MS [PID...]\n"                                              \
    "           walks a folder, and reads its files shuffled; the reads' CPU time includes those processes'\n" \
    "       file_load ROOT write < NAMES\n"                                                                    \
    "           makes local copies"

#define READ_BYTES (512 * KIB)
#define CHECKED_BYTES ((size_t)64) /* At each end of a read. */

static struct {
    char **names;
    size_t count;
} files;
static _Atomic uint64_t files_taken, files_read, bytes_read;
static nsec_t deadline;

static void add(char *name)
{
    files.names = xrealloc(files.names, (files.count + 1) * sizeof(char *));
    files.names[files.count++] = name;
}

static void check(const char *name, uint64_t offset, const char *data, size_t size)
{
    size_t edge = MIN(size, CHECKED_BYTES);
    Content content = content_of(name);

    if (!content_matches(content, offset, data, edge) ||
        !content_matches(content, offset + size - edge, data + size - edge, edge))
        die("%s has wrong bytes near %" PRIu64, name, offset);
    bytes_read += size;
}

static uint64_t size_of(const char *name)
{
    return strtoull(name, NULL, 10);
}

static void shuffle(void)
{
    for (size_t i = files.count; i > 1; i--) {
        char **chosen = &files.names[hash64(&i, sizeof(i), 0) % i], *last = files.names[i - 1];

        files.names[i - 1] = *chosen;
        *chosen = last;
    }
}

/* Like os.walk(), it asks for no file's attributes. */
static void walk(const char *folder)
{
    DIR *directory = opendir(folder);

    if (!directory && errno == ENOTDIR) {
        add(xstrdup(folder));
        return;
    }
    if (!directory)
        die("cannot open %s: %m", folder);
    for (const struct dirent *entry; (entry = readdir(directory));) {
        _cleanup_free_ char *name = xasprintf("%s/%s", folder, entry->d_name);

        if (entry->d_type == DT_REG)
            add(TAKE_PTR(name));
        else if (*entry->d_name != '.')
            walk(name);
    }
    closedir(directory);
}

static void *read_files(void *unused)
{
    _cleanup_free_ char *data = xmalloc(READ_BYTES);

    for (uint64_t number; clock_now() < deadline && (number = files_taken++) < files.count; files_read++) {
        const char *name = files.names[number];
        _cleanup_(closep) int fd = open(name, O_RDONLY);
        uint64_t offset = 0;

        for (ssize_t size; (size = read(fd, data, READ_BYTES)) > 0; offset += (uint64_t)size)
            check(name, offset, data, (size_t)size);
        if (offset != size_of(name))
            die("cannot read all of %s: %m", name);
    }
    return NULL;
}

static void read_in_threads(uint64_t count, nsec_t limit)
{
    _cleanup_free_ pthread_t *threads = xcalloc(count, sizeof(pthread_t));

    deadline = clock_now() + limit;
    for (uint64_t i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, read_files, NULL) != 0)
            die("cannot start a thread");
    for (uint64_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static void write_files(void)
{
    for (char name[256]; scanf("%255s", name) == 1;) {
        _cleanup_(closep) int fd = creat(name, 0644);

        for (uint64_t offset = 0; offset < size_of(name); offset += READ_BYTES) {
            size_t size = MIN(size_of(name) - offset, READ_BYTES);

            if (write(fd, content_at(content_of(name), offset), size) != (ssize_t)size)
                die("cannot write %s: %m", name);
        }
    }
}

static double seconds_between(nsec_t start, nsec_t end)
{
    return (double)(end - start) / (double)SECOND;
}

static double cpu_seconds_with(char **pids)
{
    double seconds = (double)clock() / CLOCKS_PER_SEC;

    for (; *pids; pids++) {
        struct timespec used;
        clockid_t id;

        if (clock_getcpuclockid((pid_t)number_argument(*pids), &id) != 0 || clock_gettime(id, &used) < 0)
            die("process %s has ended", *pids);
        seconds += (double)used.tv_sec + (double)used.tv_nsec / (double)SECOND;
    }
    return seconds;
}

int main(int argc, char **argv)
{
    bool reads = argc >= 6 && streq(argv[2], "read");

    if (!reads && !(argc == 3 && streq(argv[2], "write")))
        die(USAGE);
    if (chdir(argv[1]) < 0)
        die("cannot enter %s: %m", argv[1]);
    content_init();

    nsec_t started_at = clock_now();
    if (reads)
        walk(argv[3]);
    shuffle();

    nsec_t walked_at = clock_now();
    char **servers = argv + MIN(argc, 6);
    double cpu_before = cpu_seconds_with(servers);
    if (reads)
        read_in_threads(number_argument(argv[4]), number_argument(argv[5]) * MILLISECOND);
    else
        write_files();
    printf("{\"walk_seconds\": %.6f, \"seconds\": %.6f, \"cpu_seconds\": %.6f, \"found\": %zu, \"reads\": %" PRIu64
           ", \"bytes\": %" PRIu64 "}\n",
           seconds_between(started_at, walked_at), seconds_between(walked_at, clock_now()),
           cpu_seconds_with(servers) - cpu_before, files.count, files_read, bytes_read);
    return EXIT_SUCCESS;
}
