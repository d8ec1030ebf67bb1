/* Runs a fuzz target over every file in a directory, with any compiler. */
#include <glob.h>
#include <stdio.h>
#include <sys/stat.h>

#include "tests/fuzz/fuzz.h"

static bool replay(const char *path)
{
    FILE *file = fopen(path, "re");
    struct stat status;

    if (!file)
        return false;

    size_t size = fstat(fileno(file), &status) == 0 ? (size_t)status.st_size : 0;
    _cleanup_free_ uint8_t *data = xmalloc(MAX(size, 1)); /* No larger, so that a sanitizer sees an overrun. */
    bool is_whole = fread(data, 1, size, file) == size;

    fclose(file);
    if (is_whole)
        LLVMFuzzerTestOneInput(data, size);
    return is_whole;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "Usage: %s CORPUS_DIRECTORY\n", argv[0]);
        return 2;
    }

    _cleanup_free_ char *pattern = xasprintf("%s/*", argv[1]);
    _cleanup_(globfree) glob_t inputs = {0};
    if (glob(pattern, 0, NULL, &inputs) != 0) {
        fprintf(stderr, "%s holds no inputs.\n", argv[1]);
        return 1;
    }
    for (size_t i = 0; i < inputs.gl_pathc; i++) {
        fprintf(stderr, "%s\n", inputs.gl_pathv[i]);
        if (!replay(inputs.gl_pathv[i])) {
            perror(inputs.gl_pathv[i]);
            return 1;
        }
    }
    return 0;
}
