/* How the daemon knows the jobs that `gcscache run` starts: each gets a port of its own on 127.0.0.1. One in another
 * container is known by a mark instead (identify.h), since a daemon in a container may lose its state-dir.
 *
 * A job may leave processes behind, so a port is never closed: when there are enough, that of a job that has ended gets
 * a new name. Ports outlive a restart in state-dir, and in systemd's store of descriptors. Thread-safe. */
#pragma once
#include "daemon/service/usage/jobs.h"
#include "daemon/settings/address.h"

#define CONTAINER_MARK_SIZE INET6_ADDRSTRLEN

typedef struct JobPorts JobPorts;

/* Opens the ports again that an earlier daemon with the same listeners had, unless they are among those. */
JobPorts *job_ports_open(const char *state_dir, Jobs *jobs, const int *listeners, size_t listener_count);
void job_ports_close(JobPorts *ports); /* Accepts NULL. */

/* The first is readable while a client waits on some port. The second returns that port's socket, or -1. */
int job_ports_descriptor(const JobPorts *ports);
int job_ports_next_ready(const JobPorts *ports);

typedef struct JobRegistration {
    JobRun run;
    bool is_unique;                 /* If a running job has the name, this one gets a number after it. */
    char mark[CONTAINER_MARK_SIZE]; /* Or empty, to get a port. */
} JobRegistration;

/* Returns the port, 0 for a mark, or an error that it has logged. May change the name. Waits for state-dir. */
int job_ports_register(JobPorts *ports, JobRegistration *registration);

/* Copies the name of the job that has the port, or else the mark, and returns whether there is one. */
bool job_ports_find(JobPorts *ports, uint16_t port, const char *mark, char ret[JOB_NAME_MAX + 1]);
