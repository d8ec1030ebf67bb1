/* Adds up what the members of a group answer to one order. Pure. */
#pragma once
#include <jansson.h>

/* The totals begin as this node's own answer, and gain no other fields. The other answer may hold anything. */
void sums_add(json_t *totals, const json_t *other);
