#include "cli/installed.h"

#include <glob.h>
#include <libgen.h>
#include <unistd.h>

/* Returns the path of the name in the first directory of the variable that has it with that access, or NULL. */
static char *search(const char *variable, const char *name, int mode)
{
    _cleanup_free_ char *directories = xstrdup(getenv(variable) ?: "");

    for (char *cursor = directories, *directory; (directory = strsep(&cursor, ":"));) {
        _cleanup_free_ char *path = xasprintf("%s/%s", *directory ? directory : ".", name);

        if (access(path, mode) == 0)
            return TAKE_PTR(path);
    }
    return NULL;
}

bool program_is_installed(const char *program)
{
    _cleanup_free_ char *path = search("PATH", program, X_OK);

    return path;
}

bool python_package_is_beside(const char *package, const char *program)
{
    _cleanup_free_ char *listed = search("PYTHONPATH", package, F_OK);
    _cleanup_free_ char *path = strchr(program, '/') ? xstrdup(program) : search("PATH", program, X_OK);

    if (listed || !path)
        return listed;

    _cleanup_free_ char *pattern = xasprintf("%s/../lib/python3*/site-packages/%s", dirname(path), package);
    glob_t found = {0};
    int r = glob(pattern, GLOB_NOSORT, NULL, &found);
    globfree(&found);
    return r == 0;
}
