/* bin/gcscache in the relocatable archive: starts the real program with the archive's own loader and libraries.
 * It is linked statically, and leaves the environment as it is, so that a job inherits no library path. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char *beside(const char *launcher, const char *relative)
{
    char *path;

    if (asprintf(&path, "%.*s/%s", (int)(strrchr(launcher, '/') - launcher), launcher, relative) < 0)
        abort();
    return path;
}

int main(int argc, char **argv)
{
    char *launcher = realpath("/proc/self/exe", NULL);

    if (!launcher)
        err(EXIT_FAILURE, "cannot find its own directory through /proc/self/exe");

    /* The loader's file is called gcscache, because ps names a process after that file. Without the machine's
     * ld.so.cache, glibc does not load name service modules that were built for another glibc. argv[0] tells the
     * program how to start itself again. */
    char *loader[] = {beside(launcher, "../lib/gcscache/gcscache"), "--inhibit-cache", "--library-path",
                      beside(launcher, "../lib/gcscache"),          "--argv0",         launcher,
                      beside(launcher, "../libexec/gcscache")};
    size_t count = sizeof(loader) / sizeof(*loader);
    char **words = calloc(count + (size_t)argc + 1, sizeof(*words));

    if (!words)
        abort();
    memcpy(words, loader, sizeof(loader));
    memcpy(words + count, argv + 1, (size_t)argc * sizeof(*words));
    execv(words[0], words);
    err(EXIT_FAILURE, "cannot run %s (link to bin/gcscache, do not copy it out of the archive)", words[0]);
}
