#include "mount/threads.h"

#include <malloc.h>
#include <signal.h>
#include <unistd.h>

#include "base/lock.h"
#include "base/log.h"
#include "mount/reply_pipe.h"

#define IDLE_THREADS_MAX 16
#define STACK_BYTES (256 * KIB)

/* Gets a thread out of its read of /dev/fuse. */
#define WAKE_SIGNAL SIGUSR1

struct Threads {
    Mount *mount;
    _Atomic int count, idle;
};

static void *serve(void *context);

static void add_thread(Threads *threads)
{
    pthread_attr_t attributes;
    pthread_t thread;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    threads->count++;
    threads->idle++;

    int error = pthread_create(&thread, &attributes, serve, threads);
    if (error != 0) {
        log_warning_limited("readers have to wait for each other: cannot start a thread: %s", strerror(error));
        threads->idle--;
        threads->count--;
    }
    pthread_attr_destroy(&attributes);
}

static void change_wake_signal(int how)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, WAKE_SIGNAL);
    pthread_sigmask(how, &signals, NULL);
}

static void *serve(void *context)
{
    Threads *threads = context;
    Mount *mount = threads->mount;
    struct fuse_buf buffer = {0};

    change_wake_signal(SIG_UNBLOCK);
    while (!mount->is_stopping || mount->shedding > 0) {
        int r = fuse_session_receive_buf(mount->session, &buffer);
        if (r == -EINTR || r == -EAGAIN)
            continue;
        if (r <= 0) {
            kill(getpid(), SIGTERM);
            break;
        }
        if (--threads->idle == 0)
            add_thread(threads);
        reply_pipe_begin(&buffer);
        fuse_session_process_buf(mount->session, &buffer);
        if (threads->idle >= IDLE_THREADS_MAX)
            break;
        threads->idle++;
    }
    free(buffer.mem);
    reply_pipe_close();
    threads->count--;
    return NULL;
}

static void on_wake_signal(int number)
{
}

Threads *threads_start(Mount *mount)
{
    Threads *threads = xnew(Threads);

    /* Any thread may make the next node, so an arena for each could in turn grow to the size of the whole table. */
    mallopt(M_ARENA_MAX, 1);
    threads->mount = mount;
    sigaction(WAKE_SIGNAL, &(struct sigaction){.sa_handler = on_wake_signal}, NULL);
    change_wake_signal(SIG_BLOCK);
    add_thread(threads);
    return threads;
}

void threads_stop(Threads *threads)
{
    if (!threads)
        return;
    threads->mount->is_stopping = true;
    while (threads->count > 0) {
        kill(getpid(), WAKE_SIGNAL);
        nanosleep(&(struct timespec){.tv_nsec = MILLISECOND / 4}, NULL);
    }
    free(threads);
}
