/* Quantities as people read them. Each result lasts until the end of the expression that made it. */
#pragma once
#include "base/util.h"

typedef struct Figure {
    char text[32];
} Figure;

Figure figure_bytes(double bytes);                /* 512 B, 1.50 GiB */
Figure figure_count(double count);                /* 1,234,567 */
Figure figure_seconds(double seconds);            /* 250 us, 1.5 ms, 12 s, 2h 13m */
Figure figure_percent(double part, double whole); /* 98.2%, or - of nothing */

/* The width of the terminal on that descriptor, or the fallback if there is none. */
size_t terminal_columns(int fd, size_t fallback);
