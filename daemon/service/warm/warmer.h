/* The warmer: every warm, the pins, and evictions. All its work runs on one worker, to which the others send orders. */
#pragma once
#include <jansson.h>

#include "cache/disk/pins.h"
#include "daemon/service/warm/drafts.h"

typedef struct Warmer Warmer;

typedef enum OrderKind {
    ORDER_WARM,    /* The body has sources, or else the id is a draft's. */
    ORDER_FOLLOW,  /* The same. */
    ORDER_PIN,     /* The body has sources. */
    ORDER_APPEND,  /* The same, for the draft with that id, or with 0 for a new one. */
    ORDER_DISCARD, /* A draft. */
    ORDER_EVICT,   /* The body has one, a prefix. */
    ORDER_SHOW,    /* One job, or with an id of 0 all of them and the pins. */
    ORDER_CANCEL,
} OrderKind;

/* The sender zeroes it, fills in the first part, and keeps it until `answered` has been posted. */
typedef struct Order {
    OrderKind kind;
    uint64_t id;
    char user[JOB_NAME_MAX + 1]; /* Who gave it, or empty if that is not known. */
    Buffer body;
    Task answered;

    /* In a group: see group.h. */
    bool stays_here;    /* It is for this node alone. */
    uint64_t shared_id; /* Of the job or draft that it makes. A job that is running under that id is joined instead. */
    uint64_t list_size; /* Of a draft that it starts. If it is 0 it is set, and otherwise it must be right. */

    /* The answer, which the sender frees: a result, or else an HTTP status and why. */
    json_t *result;
    int status;
    char *refusal;

    Warmer *warmer;
    Task task;
    Buffer checked; /* The body up to `position`. */
    size_t position, source_count;
    DraftPart part;
    CacheScan scan;
    char *prefix;
    uint64_t pins_removed;
    json_t *pin_makers; /* Of those. */
} Order;

/* Frees what an order holds, with its answer. */
void order_clear(Order *order);

/* Before the worker starts. Once it has, the pins and the rules with `warm` are refilled. */
Warmer *warmer_new(Worker *worker);
void warmer_free(Warmer *warmer); /* Once it is idle and its worker has stopped. Accepts NULL. */

/* Any thread may call these. */
void warmer_send(Warmer *warmer, Order *order);
void warmer_refill(Warmer *warmer); /* After the rules have changed. */
void warmer_drain(Warmer *warmer);  /* Once. Cancels every job, and refuses more. */
bool warmer_is_idle(const Warmer *warmer);
