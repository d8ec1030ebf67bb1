#include "cache/store/io.h"

#include <liburing.h>
#include <unistd.h>

#include "base/log.h"
#include "base/thread.h"

/* The most bytes of finished reads that one turn of the loop takes. They are checksummed and sent in that turn, so a
 * small amount is still in the CPU's cache by then, the disk gets new work meanwhile, and a hit from RAM waits
 * little. */
#define READ_BYTES_PER_TURN (256 * KIB)

#define TICKS_PER_TIMEOUT 8
#define RING_DEPTH 256
#define THREAD_COUNT 12
#define FILES_MAX 32
#define WRITES_PER_FILE_MAX 4

/* The writes to one file. Each file has its own queue, so that a hung disk holds up no other. */
typedef struct FileWrites {
    int fd;
    size_t in_flight;
    TaskList waiting;
} FileWrites;

struct IoQueue {
    Loop *loop;
    TaskList reads;
    FileWrites files[FILES_MAX];
    size_t file_count;
    size_t next_file;
    size_t waiting_count;
    size_t in_flight;
    size_t writes_in_flight;
    Task dispatch;
    bool dispatch_is_posted;

    TAILQ_HEAD(, IoOperation) timely; /* Those that are neither done nor overdue, oldest first. */
    Timer ticker;
    nsec_t tick_length;
    uint64_t ticks;

    bool has_ring;
    struct io_uring ring;
    Watch completions;
    Timer resubmit;

    pthread_t threads[THREAD_COUNT];
    Lock lock;
    pthread_cond_t changed;
    TaskList for_threads;
    bool stopping;
};

static IoOperation *pop(TaskList *list)
{
    Task *task = task_list_pop(list);

    return task ? CONTAINER_OF(task, IoOperation, task) : NULL;
}

static void hand_to_ring(IoQueue *queue, IoOperation *operation)
{
    struct io_uring_sqe *entry = io_uring_get_sqe(&queue->ring);

    assert(entry);
    io_uring_prep_rw(operation->is_write ? IORING_OP_WRITE : IORING_OP_READ, entry, operation->fd, operation->buffer,
                     operation->length, operation->offset);
    io_uring_sqe_set_data(entry, operation);
}

static void hand_to_threads(IoQueue *queue, IoOperation *operation)
{
    LOCK_SCOPE(&queue->lock);

    STAILQ_INSERT_TAIL(&queue->for_threads, &operation->task, link);
    pthread_cond_signal(&queue->changed);
}

static void submit_ring(Timer *timer)
{
    IoQueue *queue = CONTAINER_OF(timer, IoQueue, resubmit);

    io_uring_submit(&queue->ring);
    if (io_uring_sq_ready(&queue->ring) > 0)
        timer_start(queue->loop, timer, MILLISECOND, submit_ring);
}

static FileWrites *writes_of_file(IoQueue *queue, int fd)
{
    for (FileWrites *file = queue->files; file < queue->files + queue->file_count; file++)
        if (file->fd == fd)
            return file;

    assert(queue->file_count < FILES_MAX);
    FileWrites *file = &queue->files[queue->file_count++];
    file->fd = fd;
    STAILQ_INIT(&file->waiting);
    return file;
}

static IoOperation *pop_write(IoQueue *queue)
{
    for (size_t tries = 0; tries < queue->file_count; tries++) {
        FileWrites *file = &queue->files[queue->next_file++ % queue->file_count];

        if (file->in_flight < WRITES_PER_FILE_MAX && !STAILQ_EMPTY(&file->waiting)) {
            file->in_flight++;
            queue->writes_in_flight++;
            return pop(&file->waiting);
        }
    }
    return NULL;
}

static void dispatch(Task *task)
{
    IoQueue *queue = CONTAINER_OF(task, IoQueue, dispatch);
    size_t depth = queue->has_ring ? RING_DEPTH : THREAD_COUNT;

    queue->dispatch_is_posted = false;
    while (queue->in_flight < depth) {
        IoOperation *operation = pop(&queue->reads);
        if (!operation && queue->writes_in_flight < depth / 3 * 2)
            operation = pop_write(queue);
        if (!operation)
            break;

        queue->waiting_count--;
        queue->in_flight++;
        (queue->has_ring ? hand_to_ring : hand_to_threads)(queue, operation);
    }
    if (queue->has_ring)
        submit_ring(&queue->resubmit);
}

/* Dispatches at the end of the loop's turn, so that one system call carries all of the turn's operations. */
static void post_dispatch(IoQueue *queue)
{
    if (queue->dispatch_is_posted || queue->waiting_count == 0)
        return;
    queue->dispatch_is_posted = true;
    loop_post(queue->loop, &queue->dispatch, dispatch);
}

static void complete(Task *task)
{
    IoOperation *operation = CONTAINER_OF(task, IoOperation, task);
    IoQueue *queue = operation->queue;

    operation->queue = NULL;
    queue->in_flight--;
    if (!operation->is_overdue)
        TAILQ_REMOVE(&queue->timely, operation, timely_link);
    if (operation->is_write) {
        queue->writes_in_flight--;
        writes_of_file(queue, operation->fd)->in_flight--;
    }
    post_dispatch(queue);
    operation->done(operation, operation->result);
}

/* Finds the operations that are overdue. A tick counts once however late it comes, which leaves pauses out. */
static void tick(Timer *timer)
{
    IoQueue *queue = CONTAINER_OF(timer, IoQueue, ticker);

    queue->ticks++;
    for (IoOperation *oldest; (oldest = TAILQ_FIRST(&queue->timely)) && oldest->due_tick < queue->ticks;) {
        TAILQ_REMOVE(&queue->timely, oldest, timely_link);
        oldest->is_overdue = true;
        if (oldest->overdue)
            oldest->overdue(oldest);
    }
    if (!TAILQ_EMPTY(&queue->timely))
        timer_start(queue->loop, timer, queue->tick_length, tick);
}

static void reap(Watch *watch, uint32_t events)
{
    IoQueue *queue = CONTAINER_OF(watch, IoQueue, completions);
    uint64_t bytes = 0;

    for (struct io_uring_cqe *entry; bytes < READ_BYTES_PER_TURN && io_uring_peek_cqe(&queue->ring, &entry) == 0;) {
        IoOperation *operation = io_uring_cqe_get_data(entry);

        bytes += operation->is_write ? 0 : operation->length;
        operation->result = entry->res;
        io_uring_cqe_seen(&queue->ring, entry);
        complete(&operation->task);
    }
}

static IoOperation *await_operation(IoQueue *queue)
{
    LOCK_SCOPE(&queue->lock);

    while (STAILQ_EMPTY(&queue->for_threads) && !queue->stopping)
        pthread_cond_wait(&queue->changed, &queue->lock);
    return pop(&queue->for_threads);
}

static void *run_thread(void *context)
{
    IoQueue *queue = context;

    for (IoOperation *operation; (operation = await_operation(queue));) {
        off_t offset = (off_t)operation->offset;
        ssize_t moved = operation->is_write ? pwrite(operation->fd, operation->buffer, operation->length, offset)
                                            : pread(operation->fd, operation->buffer, operation->length, offset);

        operation->result = moved < 0 ? -errno : (int)moved;
        loop_post(queue->loop, &operation->task, complete);
    }
    return NULL;
}

static int open_ring(IoQueue *queue)
{
    struct io_uring_params parameters = {0};

    int r = io_uring_queue_init_params(RING_DEPTH, &queue->ring, &parameters);
    if (r < 0)
        return r;

    /* Tell whether the kernel has IORING_OP_READ by a feature flag that came with it, in Linux 5.6. */
    queue->completions = (Watch){.ready = reap, .fd = queue->ring.ring_fd};
    r = parameters.features & IORING_FEAT_RW_CUR_POS ? loop_watch(queue->loop, &queue->completions, EPOLLIN) : -ENOSYS;
    if (r < 0)
        io_uring_queue_exit(&queue->ring);
    queue->has_ring = r == 0;
    return r;
}

static _Atomic bool has_used_ring;

bool io_has_used_uring(void)
{
    return has_used_ring;
}

int io_queue_new(Loop *loop, IoEngine engine, nsec_t timeout, IoQueue **ret)
{
    _cleanup_free_ IoQueue *queue = xnew(IoQueue);

    queue->loop = loop;
    queue->tick_length = timeout / TICKS_PER_TIMEOUT;
    TAILQ_INIT(&queue->timely);
    STAILQ_INIT(&queue->reads);
    STAILQ_INIT(&queue->for_threads);

    int r = engine == IO_ENGINE_THREADS ? 0 : open_ring(queue);
    if (r < 0 && engine == IO_ENGINE_URING)
        return r;
    if (r < 0)
        log_once(LOG_INFO, "io_uring is not available (%s): using threads for disk I/O", strerror(-r));

    if (queue->has_ring)
        has_used_ring = true;

    for (size_t i = 0; i < THREAD_COUNT && !queue->has_ring; i++)
        queue->threads[i] = thread_start("disk", run_thread, queue);
    *ret = TAKE_PTR(queue);
    return 0;
}

void io_queue_free(IoQueue *queue)
{
    if (!queue)
        return;

    assert(queue->in_flight == 0 && queue->waiting_count == 0);
    timer_stop(queue->loop, &queue->ticker);
    if (queue->has_ring) {
        timer_stop(queue->loop, &queue->resubmit);
        loop_unwatch(queue->loop, &queue->completions);
        io_uring_queue_exit(&queue->ring);
    } else {
        {
            LOCK_SCOPE(&queue->lock);
            queue->stopping = true;
            pthread_cond_broadcast(&queue->changed);
        }
        for (size_t i = 0; i < THREAD_COUNT; i++)
            pthread_join(queue->threads[i], NULL);
    }
    free(queue);
}

void io_submit(IoQueue *queue, IoOperation *operation)
{
    TaskList *list = operation->is_write ? &writes_of_file(queue, operation->fd)->waiting : &queue->reads;

    assert(!operation->queue);
    queue->waiting_count++;
    operation->queue = queue;
    operation->is_overdue = false;
    operation->due_tick = queue->ticks + TICKS_PER_TIMEOUT;
    STAILQ_INSERT_TAIL(list, &operation->task, link);
    TAILQ_INSERT_TAIL(&queue->timely, operation, timely_link);
    if (!timer_is_running(&queue->ticker))
        timer_start(queue->loop, &queue->ticker, queue->tick_length, tick);
    post_dispatch(queue);
}
