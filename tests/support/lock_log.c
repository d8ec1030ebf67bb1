/* Preloaded into the daemon, this records which thread takes which mutex. test_locks.py reads the record. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define CAPACITY (1 << 18)

typedef struct Control {
    _Atomic long is_recording;
    _Atomic long count;
    struct {
        long mutex, thread;
    } locks[CAPACITY];
} Control;

static Control *control;

__attribute__((constructor)) static void map_control(void)
{
    int fd = open(getenv("LOCK_LOG_CONTROL") ?: "", O_RDWR | O_CLOEXEC);
    void *mapped = mmap(NULL, sizeof(Control), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (mapped == MAP_FAILED)
        abort();
    close(fd);
    control = mapped;
}

int pthread_mutex_lock(pthread_mutex_t *mutex)
{
    static int (*_Atomic next)(pthread_mutex_t *);

    if (!next)
        next = (int (*)(pthread_mutex_t *))dlsym(RTLD_NEXT, "pthread_mutex_lock");
    long position = control && control->is_recording ? control->count++ : CAPACITY;
    if (position < CAPACITY) {
        control->locks[position].mutex = (long)(intptr_t)mutex;
        control->locks[position].thread = gettid();
    }
    return next(mutex);
}
