/* Reads gs://bench as files under a root, as training code does. It checks the bytes, and prints JSON. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/clock.h"
#include "bench/support/content.h"
#include "bench/support/wire.h"

#define USAGE                                                                                                 \
    "usage: file_load ROOT read NAME READERS LIMIT_MS   walks a folder, and reads its files shuffled\n"       \
    "       file_load ROOT map NAME                     copies a file's tensors out of a mapping, shuffled\n" \
    "       file_load ROOT write < NAMES                makes local copies"

#define READ_BYTES (512 * KIB)
#define HEADER_BYTES 23000
#define CHECKED_BYTES ((size_t)64) /* At each end of a read. */

typedef struct Piece {
    char *name;
    uint64_t offset, size;
} Piece;

static struct {
    Piece *items;
    size_t count;
} pieces;
static _Atomic uint64_t pieces_taken, pieces_read, bytes_read;
static nsec_t deadline;

static void add(Piece piece)
{
    pieces.items = xrealloc(pieces.items, (pieces.count + 1) * sizeof(Piece));
    pieces.items[pieces.count++] = piece;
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
    for (size_t i = pieces.count; i > 1; i--) {
        Piece *chosen = &pieces.items[hash64(&i, sizeof(i), 0) % i], last = pieces.items[i - 1];

        pieces.items[i - 1] = *chosen;
        *chosen = last;
    }
}

/* Like os.walk(), it asks for no file's attributes. */
static void walk(const char *folder)
{
    DIR *directory = opendir(folder);

    if (!directory && errno == ENOTDIR) {
        add((Piece){.name = xstrdup(folder)});
        return;
    }
    if (!directory)
        die("cannot open %s: %m", folder);
    for (const struct dirent *entry; (entry = readdir(directory));) {
        _cleanup_free_ char *name = xasprintf("%s/%s", folder, entry->d_name);

        if (entry->d_type == DT_REG)
            add((Piece){.name = TAKE_PTR(name)});
        else if (*entry->d_name != '.')
            walk(name);
    }
    closedir(directory);
}

static void *read_files(void *unused)
{
    _cleanup_free_ char *data = xmalloc(READ_BYTES);

    for (uint64_t number; clock_now() < deadline && (number = pieces_taken++) < pieces.count; pieces_read++) {
        const char *name = pieces.items[number].name;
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

/* A header, and then layers of a decoder with 2,048 dimensions in 16 bits: two norms, the MLP and attention. */
static void lay_out_tensors(uint64_t file_size)
{
    static const uint64_t layer[] = {4 * KIB, 22 * MIB, 22 * MIB, 22 * MIB, 4 * KIB, MIB, 8 * MIB, 8 * MIB, MIB};

    for (uint64_t offset = HEADER_BYTES, size; offset < file_size; offset += size) {
        size = MIN(layer[pieces.count % ELEMENTSOF(layer)], file_size - offset);
        add((Piece){.offset = offset, .size = size});
    }
}

static void copy_tensors(const char *name)
{
    _cleanup_free_ char *data = xmalloc(READ_BYTES);
    _cleanup_(closep) int fd = open(name, O_RDONLY);
    const char *mapping = mmap(NULL, size_of(name), PROT_READ, MAP_PRIVATE, fd, 0);

    if (mapping == MAP_FAILED)
        die("cannot map %s: %m", name);
    check(name, 0, mapping, HEADER_BYTES);
    for (const Piece *tensor = pieces.items; tensor < pieces.items + pieces.count; tensor++, pieces_read++)
        for (uint64_t done = 0; done < tensor->size; done += READ_BYTES) {
            size_t size = MIN(tensor->size - done, READ_BYTES);

            check(name, tensor->offset + done, memcpy(data, mapping + tensor->offset + done, size), size);
        }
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

int main(int argc, char **argv)
{
    bool reads = argc == 6 && streq(argv[2], "read"), maps = argc == 4 && streq(argv[2], "map");

    if (!reads && !maps && !(argc == 3 && streq(argv[2], "write")))
        die(USAGE);
    if (chdir(argv[1]) < 0)
        die("cannot enter %s: %m", argv[1]);
    content_init();

    nsec_t started_at = clock_now();
    if (reads)
        walk(argv[3]);
    else if (maps)
        lay_out_tensors(size_of(argv[3]));
    shuffle();

    nsec_t walked_at = clock_now();
    clock_t cpu = clock();
    if (reads)
        read_in_threads(number_argument(argv[4]), number_argument(argv[5]) * MILLISECOND);
    else if (maps)
        copy_tensors(argv[3]);
    else
        write_files();
    printf("{\"walk_seconds\": %.6f, \"seconds\": %.6f, \"cpu_seconds\": %.6f, \"found\": %zu, \"reads\": %" PRIu64
           ", \"bytes\": %" PRIu64 "}\n",
           seconds_between(started_at, walked_at), seconds_between(walked_at, clock_now()),
           (double)(clock() - cpu) / CLOCKS_PER_SEC, pieces.count, pieces_read, bytes_read);
    return EXIT_SUCCESS;
}
