#include "cache/store/directory.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "cache/key.h"

#define STATE_FILE_NAME "state"
#define SEGMENTS_FILE_NAME "segments"
#define STATE_FILE_SIZE 256
#define CLOSED "none"

static void read_text(int directory_fd, const char *path, char *text, size_t size)
{
    _cleanup_(closep) int fd = openat(directory_fd, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);

    text[MAX(length, 0)] = '\0';
}

static void read_boot_id(char *id, size_t size)
{
    read_text(AT_FDCWD, "/proc/sys/kernel/random/boot_id", id, size);
    id[strcspn(id, "\n")] = '\0';
}

bool directory_state_parse(const char *text, DirectoryState *ret)
{
    DirectoryState state = {0};
    char format[24], id[24], segment_size[24];

    int fields = sscanf(text, "gcscache-format %23s id %23s segment-size %23s open-in-boot %39s", format, id,
                        segment_size, state.open_in_boot);
    if (fields < 1 || !parse_u64(format, &state.format) || state.format == 0)
        return false;
    if (state.format == CACHE_FORMAT &&
        (fields < 4 || !parse_u64(id, &state.id) || !parse_u64(segment_size, &state.segment_size) ||
         state.segment_size < MIB || state.segment_size > GIB || state.segment_size % MIB != 0))
        return false;
    *ret = state;
    return true;
}

int directory_open(const char *path, Directory *ret)
{
    int r = make_directories(path);
    if (r < 0)
        return r;

    _cleanup_(closep) int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || (faccessat(fd, ".", W_OK, AT_EACCESS) < 0 && errno == EACCES))
        return -errno;
    if (flock(fd, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK ? -EBUSY : -errno;

    char text[STATE_FILE_SIZE + 1];
    read_text(fd, STATE_FILE_NAME, text, sizeof(text));
    *ret = (Directory){.path = xstrdup(path), .fd = fd, .segments_fd = -1};
    ret->has_lost_state = !directory_state_parse(text, &ret->state) && faccessat(fd, SEGMENTS_FILE_NAME, F_OK, 0) == 0;
    fd = -1;
    return 0;
}

void directory_close(Directory *directory)
{
    closep(&directory->segments_fd);
    closep(&directory->fd);
    free(directory->path);
}

dev_t directory_device(const char *path)
{
    _cleanup_free_ char *copy = xstrdup(path);
    struct stat status;

    for (char *place = copy; stat(place, &status) < 0; place = dirname(place))
        if (errno != ENOENT || streq(place, "."))
            return 0;
    return status.st_dev;
}

static uint64_t space_taken(const Directory *directory, const char *name)
{
    struct stat status;

    return fstatat(directory->fd, name, &status, 0) == 0 ? (uint64_t)status.st_blocks * 512 : 0;
}

uint64_t directory_space_taken(const Directory *directory)
{
    return space_taken(directory, SEGMENTS_FILE_NAME) + space_taken(directory, INDEX_FILE_NAME);
}

uint64_t directory_space(const Directory *directory)
{
    struct statvfs status;
    uint64_t available = fstatvfs(directory->fd, &status) == 0 ? (uint64_t)status.f_bavail * status.f_frsize : 0;

    return available + directory_space_taken(directory);
}

bool directory_is_intact(const Directory *directory)
{
    char boot_id[sizeof(directory->state.open_in_boot)];

    read_boot_id(boot_id, sizeof(boot_id));
    return directory->state.format == CACHE_FORMAT &&
           (streq(directory->state.open_in_boot, CLOSED) || streq(directory->state.open_in_boot, boot_id));
}

int directory_save_state(Directory *directory, bool is_open)
{
    DirectoryState *state = &directory->state;
    char boot_id[sizeof(state->open_in_boot)], text[STATE_FILE_SIZE];

    if (!is_open && directory->segments_fd >= 0 && fdatasync(directory->segments_fd) < 0)
        return -errno;

    /* Rewrite the file's one sector in place, which works on a full disk too. */
    read_boot_id(boot_id, sizeof(boot_id));
    const char *open_in_boot = isempty(boot_id) ? "unknown" : boot_id;
    int length =
        snprintf(text, sizeof(text), "gcscache-format %d\nid %" PRIu64 "\nsegment-size %" PRIu64 "\nopen-in-boot %s",
                 CACHE_FORMAT, state->id, state->segment_size, is_open ? open_in_boot : CLOSED);
    memset(text + length, ' ', sizeof(text) - (size_t)length);
    text[sizeof(text) - 1] = '\n';

    _cleanup_(closep) int fd =
        openat(directory->fd, STATE_FILE_NAME, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    ssize_t written = fd < 0 ? -1 : pwrite(fd, text, sizeof(text), 0);
    if (written < 0 || fsync(fd) < 0 || (fsync(directory->fd) < 0 && errno != EINVAL))
        return -errno;
    return written == sizeof(text) ? 0 : -ENOSPC;
}

/* Tries O_DIRECT with a real read: some file systems accept the flag and then refuse the reads. */
static bool enable_direct_io(int fd)
{
    _cleanup_free_ void *sector = xaligned_alloc(IO_ALIGNMENT, IO_ALIGNMENT);

    if (fcntl(fd, F_SETFL, O_DIRECT) == 0 && (pread(fd, sector, IO_ALIGNMENT, 0) >= 0 || errno != EINVAL))
        return true;
    fcntl(fd, F_SETFL, 0);
    return false;
}

int directory_open_segments(Directory *directory, uint64_t size)
{
    _cleanup_(closep) int fd =
        openat(directory->fd, SEGMENTS_FILE_NAME, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0 || ftruncate(fd, (off_t)size) < 0)
        return -errno;

    /* Claim the space now, so that a disk that others fill does not stop the cache during a training run. */
    if (fallocate(fd, 0, 0, (off_t)size) < 0 && errno != EOPNOTSUPP)
        log_warning("cannot reserve space in %s: %s", directory->path, strerror(errno));
    if (!enable_direct_io(fd))
        log_once(LOG_INFO, "%s does not support O_DIRECT: using buffered I/O", directory->path);

    directory->segments_fd = fd;
    fd = -1;
    return 0;
}
