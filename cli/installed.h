/* Finds programs and Python packages by looking at files. It runs nothing, so it does not delay a job. */
#pragma once
#include "base/util.h"

/* Whether it is on the PATH. */
bool program_is_installed(const char *program);

/* Whether the package is on PYTHONPATH, or in the virtual or conda environment that holds the program. */
bool python_package_is_beside(const char *package, const char *program);
