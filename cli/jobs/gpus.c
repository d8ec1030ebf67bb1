#include "cli/jobs/gpus.h"

#include <dlfcn.h>

#include "cli/jobs/activity.h"
#include "daemon/service/usage/process.h"
#include "daemon/service/usage/usage.h"

#define PROCESSES_MAX 256

/* NVML's own types, as its manual gives them. Its functions return 0 for success. */
typedef struct NvmlDevice *Device;

typedef struct Utilization {
    unsigned gpu, memory;
} Utilization;

typedef struct ProcessInfo {
    unsigned pid;
    unsigned long long memory;
    unsigned gpu_instance, compute_instance;
} ProcessInfo;

struct Gpus {
    int (*init)(void);
    int (*shutdown)(void);
    int (*get_count)(unsigned *ret);
    int (*get_device)(unsigned index, Device *ret);
    int (*get_utilization)(Device device, Utilization *ret);
    int (*get_processes)(Device device, unsigned *count, ProcessInfo *ret);
};

Gpus *gpus_open(void)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
    if (!library)
        return NULL;

    _cleanup_free_ Gpus *gpus = xnew(Gpus);
    *gpus = (Gpus){dlsym(library, "nvmlInit_v2"),
                   dlsym(library, "nvmlShutdown"),
                   dlsym(library, "nvmlDeviceGetCount_v2"),
                   dlsym(library, "nvmlDeviceGetHandleByIndex_v2"),
                   dlsym(library, "nvmlDeviceGetUtilizationRates"),
                   dlsym(library, "nvmlDeviceGetComputeRunningProcesses_v2")};
    bool is_whole = gpus->init && gpus->shutdown && gpus->get_count && gpus->get_device && gpus->get_utilization &&
                    gpus->get_processes;
    return is_whole && gpus->init() == 0 ? TAKE_PTR(gpus) : NULL;
}

void gpus_close(Gpus *gpus)
{
    if (gpus)
        gpus->shutdown();
    free(gpus);
}

/* By the rule of jobs_get_of_process(). */
static json_t *find_job(const json_t *status, pid_t pid)
{
    Process process = process_find(pid);
    json_t *job;
    size_t index;

    for (size_t i = 0; i < LINEAGE_MAX && process.lineage[i]; i++)
        json_array_foreach (json_object_get(status, "jobs"), index, job)
            if (number_in(job, "pid") == process.lineage[i])
                return job;

    _cleanup_free_ char *user = user_name(process.user);
    return (json_t *)status_find_job(status, *process.job ? process.job : LABEL_NONE, user);
}

static void add_to_jobs(const Gpus *gpus, Device device, unsigned number, json_t *status)
{
    ProcessInfo processes[PROCESSES_MAX];
    unsigned count = PROCESSES_MAX;

    if (gpus->get_processes(device, &count, processes) != 0)
        return;
    for (size_t i = 0; i < count; i++) {
        json_t *job = find_job(status, (pid_t)processes[i].pid);

        if (job && !json_object_get(job, "gpus"))
            json_object_set_new(job, "gpus", json_array());

        json_t *numbers = json_object_get(job, "gpus"), *last = json_array_get(numbers, json_array_size(numbers) - 1);
        if (job && (!last || json_integer_value(last) != number))
            json_array_append_new(numbers, json_integer(number));
    }
}

void gpus_add_to_status(Gpus *gpus, json_t *status)
{
    unsigned count;

    if (!gpus || gpus->get_count(&count) != 0)
        return;

    json_t *all = json_array();
    json_object_set_new(status, "gpus", all);
    for (unsigned number = 0; number < count; number++) {
        json_t *gpu = json_object();
        Utilization utilization;
        Device device;

        json_array_append_new(all, gpu);
        if (gpus->get_device(number, &device) != 0)
            continue;
        if (gpus->get_utilization(device, &utilization) == 0)
            json_object_set_new(gpu, "percent", json_integer(utilization.gpu));
        add_to_jobs(gpus, device, number, status);
    }
}
