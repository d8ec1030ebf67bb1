/* How busy this machine's GPUs are, from NVIDIA's NVML. That comes with the driver, so it is loaded at run time. */
#pragma once
#include <jansson.h>

typedef struct Gpus Gpus;

/* NULL if there is no driver. The other two accept that. */
Gpus *gpus_open(void);
void gpus_close(Gpus *gpus);

/* Gives the status "gpus": for each its "percent", unless it does not tell. Gives each job that has a process on one
 * "gpus" too, with their numbers. */
void gpus_add_to_status(Gpus *gpus, json_t *status);
