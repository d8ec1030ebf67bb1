#include "base/file.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

int file_read_descriptor(int fd, Buffer *out)
{
    char piece[16 * KIB];

    for (ssize_t count; (count = read(fd, piece, sizeof(piece))) != 0;) {
        if (count < 0 && errno != EINTR)
            return -errno;
        buffer_append(out, piece, (size_t)MAX(count, 0));
    }
    return 0;
}

int file_read(const char *path, Buffer *out)
{
    _cleanup_(closep) int fd = open(path, O_RDONLY | O_CLOEXEC);

    return fd < 0 ? -errno : file_read_descriptor(fd, out);
}

int make_directories(const char *path)
{
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        _cleanup_free_ char *parent = xstrndup(path, (size_t)(slash - path));

        mkdir(parent, 0700);
    }
    return mkdir(path, 0700) < 0 && errno != EEXIST ? -errno : 0;
}

static int write_durably(int directory, const char *name, Slice contents)
{
    _cleanup_(closep) int fd = openat(directory, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    if (fd < 0)
        return -errno;
    for (size_t done = 0; done < contents.size;) {
        ssize_t count = write(fd, (const char *)contents.data + done, contents.size - done);

        if (count < 0)
            return -errno;
        done += (size_t)count;
    }
    return fsync(fd) < 0 ? -errno : 0;
}

int file_replace(const char *directory, const char *name, Slice contents)
{
    int r = make_directories(directory);
    if (r < 0)
        return r;

    _cleanup_(closep) int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    _cleanup_free_ char *unfinished = xasprintf("%s.new", name);
    r = fd < 0 ? -errno : write_durably(fd, unfinished, contents);
    if (r < 0)
        return r;
    return renameat(fd, unfinished, fd, name) < 0 || fsync(fd) < 0 ? -errno : 0;
}
