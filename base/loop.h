/* An event loop: descriptors, timers and a mailbox of tasks, run by one thread.
 *
 * Only loop_post() and task_post() may be called from other threads. Callbacks run from loop_run_once() and never
 * inside the call that arranged them. Tasks, timers and watches are embedded in their owners. */
#pragma once
#include <sys/epoll.h>
#include <sys/queue.h>

#include "base/clock.h"
#include "base/util.h"

typedef struct Loop Loop;

typedef struct Task {
    void (*run)(struct Task *task);
    Loop *loop; /* Where it runs. */
    STAILQ_ENTRY(Task) link;
} Task;

/* Tasks that wait for something, under the lock of whatever they wait for. */
typedef STAILQ_HEAD(TaskList, Task) TaskList;

typedef struct Timer {
    void (*expired)(struct Timer *timer);
    nsec_t deadline;
    size_t heap_position; /* 0 while stopped. */
} Timer;

typedef struct Watch {
    void (*ready)(struct Watch *watch, uint32_t events);
    int fd;
} Watch;

Loop *loop_new(void);
void loop_free(Loop *loop);

/* Waits at most that long for something to happen, then runs all that is due. */
void loop_run_once(Loop *loop, nsec_t longest_wait);

/* A task may be in one list or mailbox at a time. */
void task_post(Task *task);
void loop_post(Loop *loop, Task *task, void (*run)(Task *task));
void task_list_post_all(TaskList *list);
Task *task_list_pop(TaskList *list); /* NULL if it is empty. */

/* Starting a running timer moves it; stopping a stopped one does nothing. */
void timer_start(Loop *loop, Timer *timer, nsec_t delay, void (*expired)(Timer *timer));
void timer_stop(Loop *loop, Timer *timer);

static inline bool timer_is_running(const Timer *timer)
{
    return timer->heap_position != 0;
}

/* Adds the watch, or changes its epoll events. */
int loop_watch(Loop *loop, Watch *watch, uint32_t events);

/* The watch may be freed at once, also from a callback. */
void loop_unwatch(Loop *loop, Watch *watch);
