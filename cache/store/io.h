/* Disk reads and writes for one event loop, through io_uring or else on threads. Reads go before writes,
 * and the writes to one file do not wait for those to another. The only user of liburing.
 *
 * An operation is overdue once it has taken longer than the timeout. Only time in which the loop runs is counted, so
 * that a stopped process or a paused VM does not blame its disks when it goes on. */
#pragma once
#include "base/loop.h"

typedef enum IoEngine {
    IO_ENGINE_ANY,
    IO_ENGINE_URING,
    IO_ENGINE_THREADS,
} IoEngine;

typedef struct IoQueue IoQueue;

/* It and its buffer belong to the queue until done() is called, on the loop. */
typedef struct IoOperation {
    bool is_write;
    int fd;
    void *buffer;
    uint32_t length;
    uint64_t offset;
    void (*done)(struct IoOperation *operation, int result); /* Bytes moved, or a negative errno. */
    void (*overdue)(struct IoOperation *operation);          /* At most once, before done(). May be NULL. */
    bool is_overdue;                                         /* Set by the queue. */

    /* The queue's own. */
    IoQueue *queue;
    int result;
    Task task;
    uint64_t due_tick;
    TAILQ_ENTRY(IoOperation) timely_link;
} IoOperation;

int io_queue_new(Loop *loop, IoEngine engine, nsec_t timeout, IoQueue **ret);
void io_queue_free(IoQueue *queue); /* Must be idle. Accepts NULL. */
void io_submit(IoQueue *queue, IoOperation *operation);

/* Whether any queue of this process has gone through io_uring. */
bool io_has_used_uring(void);
