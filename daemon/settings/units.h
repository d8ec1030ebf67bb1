/* Sizes, durations and percentages as people write them. Case is ignored, and a space may precede the unit. */
#pragma once
#include "base/clock.h"
#include "base/util.h"

/* 4096, 512M, 1.5T, 10GB, 2 GiB. All units are binary. */
bool size_parse(const char *text, uint64_t *ret);

/* 500ms, 60s, 1.5h, 1h30m, 2 days. Only 0 needs no unit. Never yields FOREVER. */
bool duration_parse(const char *text, nsec_t *ret);

/* Above 0% and at most 100%. */
bool percentage_parse(const char *text, double *ret);

/* Digits with at most one point, and no unit. */
bool decimal_parse(const char *text, double *ret);
