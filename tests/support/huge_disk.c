/* Makes every file system look as large as an array of 32 Local SSDs, and unable to reserve space. */
#include <errno.h>
#include <fcntl.h>
#include <sys/statvfs.h>

int fstatvfs(int fildes, struct statvfs *buf)
{
    fsblkcnt_t mebibytes = 32UL * 375 * 1024;

    *buf = (struct statvfs){.f_frsize = 1 << 20, .f_bsize = 1 << 20, .f_blocks = mebibytes, .f_bavail = mebibytes};
    return 0;
}

int fallocate(int fd, int mode, off_t offset, off_t len)
{
    errno = EOPNOTSUPP;
    return -1;
}
