/* The roll: what this node knows of the members of its group, and what each says of itself when it is called. */
#pragma once
#include <jansson.h>

#include "daemon/service/service.h"

#define TOPIC_ROLL_CALL "roll-call" /* The body is the prefix. */

/* Runs once, on the worker's loop, perhaps inside the call that arranged it. The value lasts for the call. */
typedef void (*RollHandler)(void *context, const json_t *value);

/* Asks nobody. NULL without peers. */
json_t *roll_describe(const Service *service);

/* Gives an array of all members, this node first, each with its answer or its fault. With a prefix ("bucket/", and how
 * the names begin), each also measures what it has of that. Otherwise the prefix is empty. */
void roll_call_start(Worker *worker, const char *prefix, RollHandler handler, void *context);

/* This node's own answer. */
void roll_call_answer(Worker *worker, const char *prefix, RollHandler handler, void *context);
