/* A stand-in for NVIDIA's libnvidia-ml.so.1, with the functions and types of its manual.
 *
 * Every call reads the file that $NVML_GPUS names. Each line is a GPU: its use in percent, or -1 if it does not tell,
 * as under MIG, and then the ids of its processes. Without the file, there is no driver. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    SUCCESS = 0,
    UNINITIALIZED = 1,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    INSUFFICIENT_SIZE = 7,
    NO_DRIVER = 9
};

typedef struct {
    unsigned gpu, memory;
} Utilization;

typedef struct {
    unsigned pid;
    unsigned long long used_memory;
    unsigned gpu_instance, compute_instance;
} ProcessInfo;

int nvmlInit_v2(void);
int nvmlShutdown(void);
int nvmlDeviceGetCount_v2(unsigned *ret);
int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *ret);
int nvmlDeviceGetUtilizationRates(uintptr_t device, Utilization *ret);
int nvmlDeviceGetComputeRunningProcesses_v2(uintptr_t device, unsigned *count, ProcessInfo *ret);

static int is_initialized;

/* A device is its line's number, from 1. Returns how many lines were read. */
static unsigned read_up_to(uintptr_t device, char line[4096])
{
    FILE *file = fopen(getenv("NVML_GPUS"), "r");
    unsigned count = 0;

    while (file && count < device && fgets(line, 4096, file))
        count++;
    if (file)
        fclose(file);
    return count;
}

int nvmlInit_v2(void)
{
    char line[4096];

    is_initialized = read_up_to(1, line) == 1;
    return is_initialized ? SUCCESS : NO_DRIVER;
}

int nvmlShutdown(void)
{
    is_initialized = 0;
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *ret)
{
    char line[4096];

    *ret = read_up_to(UINTPTR_MAX, line);
    return is_initialized ? SUCCESS : UNINITIALIZED;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *ret)
{
    char line[4096];

    *ret = index + 1;
    return read_up_to(*ret, line) == *ret ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetUtilizationRates(uintptr_t device, Utilization *ret)
{
    char line[4096];

    if (read_up_to(device, line) != device)
        return INVALID_ARGUMENT;

    long percent = strtol(line, NULL, 10);
    if (percent < 0)
        return NOT_SUPPORTED;
    *ret = (Utilization){(unsigned)percent, 1};
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v2(uintptr_t device, unsigned *count, ProcessInfo *ret)
{
    char line[4096], *cursor;
    unsigned room = *count, pid;

    if (read_up_to(device, line) != device)
        return INVALID_ARGUMENT;
    strtol(line, &cursor, 10);
    for (*count = 0; (pid = (unsigned)strtol(cursor, &cursor, 10)) != 0; ++*count)
        if (*count < room)
            ret[*count] = (ProcessInfo){pid, 1ULL << 34, ~0U, ~0U};
    return *count <= room ? SUCCESS : INSUFFICIENT_SIZE;
}
