#include "daemon/service/usage/jobs.h"

#include <stdio.h>

#include "base/lock.h"

/* What has no name is all that its user does, so a pause this long is taken for the time between two jobs. */
#define PAUSE_MIN (5 * MINUTE)

#define WATCH_INTERVAL (250 * MILLISECOND)

struct Jobs {
    Loop *loop;
    size_t worker_count;
    Task start_watching;
    Timer watch;
    Lock lock; /* Guards the slots, the part of each job that is the table's, and taking a first reference. */
    bool is_watching;
    JobUsage *slots[JOBS_MAX]; /* The first is LABEL_OTHER. */
};

static void job_free(JobUsage *job)
{
    if (!job)
        return;
    waits_clear(&job->waits);
    free(job->user_name);
    free(job);
}

/* Frees what was in the slot. */
static JobUsage *put(Jobs *jobs, size_t number, const char *name, uid_t user, const char *name_of_user)
{
    size_t size = sizeof(JobUsage) + jobs->worker_count * sizeof(JobLedger);
    JobUsage *job = memset(xaligned_alloc(_Alignof(JobUsage), size), 0, size);

    job->jobs = jobs;
    job->number = number;
    snprintf(job->name, sizeof(job->name), "%s", name);
    job->user = user;
    job->user_name = xstrdup(name_of_user);
    job_free(jobs->slots[number]);
    return jobs->slots[number] = job;
}

Jobs *jobs_new(Loop *loop, size_t worker_count)
{
    Jobs *jobs = xnew(Jobs);

    jobs->loop = loop;
    jobs->worker_count = worker_count;
    put(jobs, 0, LABEL_OTHER, USER_UNKNOWN, LABEL_OTHER);
    return jobs;
}

void jobs_free(Jobs *jobs)
{
    if (!jobs)
        return;
    timer_stop(jobs->loop, &jobs->watch);
    for (size_t i = 0; i < JOBS_MAX; i++)
        job_free(jobs->slots[i]);
    free(jobs);
}

JobUsage *job_ref(JobUsage *job)
{
    job->references++;
    return job;
}

JobUsage *job_unref(JobUsage *job)
{
    if (job)
        job->references--;
    return NULL;
}

static nsec_t last_seen(const JobUsage *job)
{
    nsec_t last = job->seen_at;

    for (size_t i = 0; i < job->jobs->worker_count; i++)
        last = MAX(last, (nsec_t)job->ledgers[i].active_at);
    return last;
}

static bool is_gone(const JobUsage *job)
{
    return job->references == 0 && job->pid == 0;
}

static JobUsage *find(const Jobs *jobs, const char *name, uid_t user)
{
    for (size_t i = 1; i < JOBS_MAX && jobs->slots[i]; i++)
        if (jobs->slots[i]->user == user && streq(jobs->slots[i]->name, name) && !jobs->slots[i]->is_replaced)
            return jobs->slots[i];
    return NULL;
}

/* Returns 0 if there is none. */
static size_t choose_slot(const Jobs *jobs)
{
    size_t best = 0;

    for (size_t i = 1; i < JOBS_MAX; i++) {
        if (!jobs->slots[i] || (jobs->slots[i]->is_replaced && is_gone(jobs->slots[i])))
            return i;
        if (is_gone(jobs->slots[i]) && (best == 0 || last_seen(jobs->slots[i]) < last_seen(jobs->slots[best])))
            best = i;
    }
    return best;
}

/* Returns NULL if the job is new, and the name of its user is neither given nor known from another job. */
static JobUsage *find_or_add(Jobs *jobs, const char *name, uid_t user, const char *name_of_user)
{
    LOCK_SCOPE(&jobs->lock);
    JobUsage *job = find(jobs, name, user);

    if (job)
        return job_ref(job);
    for (size_t i = 1; i < JOBS_MAX && jobs->slots[i] && !name_of_user; i++)
        if (jobs->slots[i]->user == user)
            name_of_user = jobs->slots[i]->user_name;
    if (!name_of_user)
        return NULL;

    size_t number = choose_slot(jobs);
    return job_ref(number > 0 ? put(jobs, number, name, user, name_of_user) : jobs->slots[0]);
}

JobUsage *jobs_get(Jobs *jobs, const char *name, uid_t user)
{
    JobUsage *job = find_or_add(jobs, name, user, user == USER_UNKNOWN ? LABEL_NONE : NULL);
    if (job)
        return job;

    _cleanup_free_ char *name_of_user = user_name(user);
    return find_or_add(jobs, name, user, name_of_user);
}

static JobUsage *find_by_lineage(Jobs *jobs, const Process *process)
{
    LOCK_SCOPE(&jobs->lock);

    for (const pid_t *pid = process->lineage; pid < process->lineage + LINEAGE_MAX && *pid; pid++)
        for (size_t i = 1; i < JOBS_MAX && jobs->slots[i]; i++)
            if (jobs->slots[i]->pid == *pid)
                return job_ref(jobs->slots[i]);
    return NULL;
}

JobUsage *jobs_get_of_process(Jobs *jobs, const Process *process)
{
    return find_by_lineage(jobs, process) ?: jobs_get(jobs, *process->job ? process->job : LABEL_NONE, process->user);
}

/* A job may compute for long after its last request, and that time belongs to it too. */
static bool look_at_process(JobUsage *job)
{
    if (process_is_running(job->pid))
        job->seen_at = clock_now();
    else
        job->pid = 0;
    return job->pid != 0;
}

static void watch(Timer *timer)
{
    Jobs *jobs = CONTAINER_OF(timer, Jobs, watch);
    LOCK_SCOPE(&jobs->lock);

    jobs->is_watching = false;
    for (size_t i = 1; i < JOBS_MAX && jobs->slots[i]; i++)
        jobs->is_watching |= look_at_process(jobs->slots[i]);
    if (jobs->is_watching)
        timer_start(jobs->loop, timer, WATCH_INTERVAL, watch);
}

static void start_watching(Task *task)
{
    watch(&CONTAINER_OF(task, Jobs, start_watching)->watch);
}

/* Without a process to look at, ranks that join a job cannot be told from a new run, so they count on. */
static void replace_earlier_run(Jobs *jobs, const JobRun *run)
{
    LOCK_SCOPE(&jobs->lock);
    JobUsage *earlier = find(jobs, run->name, run->user);

    if (earlier && earlier->was_run && run->pid != 0 && !look_at_process(earlier))
        earlier->is_replaced = true;
}

void jobs_start(Jobs *jobs, const JobRun *run)
{
    replace_earlier_run(jobs, run);

    JobUsage *job = jobs_get(jobs, run->name, run->user);
    LOCK_SCOPE(&jobs->lock);

    job_unref(job);
    if (job->number == 0 || job->pid != 0)
        return;
    job->pid = run->pid;
    job->nodes = run->nodes;
    job->was_run = true;
    job->seen_at = clock_now();
    atomic_compare_exchange_strong(&job->started_at, &(nsec_t){0}, job->seen_at);
    if (!jobs->is_watching)
        loop_post(jobs->loop, &jobs->start_watching, start_watching);
    jobs->is_watching = true;
}

/* For a worker that has not heard from the job for long, or ever. */
static void note_return(JobUsage *job, nsec_t now)
{
    nsec_t seen_at = job->seen_at, last = last_seen(job);

    atomic_compare_exchange_strong(&job->started_at, &(nsec_t){0}, now);
    if (last > 0 && now > last + PAUSE_MIN && streq(job->name, LABEL_NONE) &&
        atomic_compare_exchange_strong(&job->seen_at, &seen_at, now))
        job->pauses += now - last;
}

void job_note_request(JobUsage *job, size_t worker_number, const char *client, nsec_t now)
{
    _Atomic nsec_t *active_at = &job->ledgers[worker_number].active_at;
    nsec_t last = atomic_load_explicit(active_at, memory_order_relaxed);

    /* What all workers share is written rarely, even if the job has several libraries. */
    if (last == 0 || now > last + PAUSE_MIN)
        note_return(job, now);
    if (!job->client || (job->client != client && now / SECOND != last / SECOND && !streq(client, LABEL_OTHER)))
        job->client = client;
    atomic_store_explicit(active_at, now, memory_order_relaxed);
}

void job_add_wait(JobUsage *job, WaitCause cause, const char *key, nsec_t time, size_t requests)
{
    LOCK_SCOPE(&job->jobs->lock);

    waits_add(&job->waits, cause, key, time);
    job->request_wait_time += time * requests;
    job->seen_at = clock_now();
}

static void fill_report(JobUsage *job, JobReport *report)
{
    bool has_process = look_at_process(job);
    nsec_t span = MAX(last_seen(job), (nsec_t)job->started_at) - job->started_at, pauses = job->pauses;

    *report = (JobReport){.run = {.user = job->user, .pid = job->pid, .nodes = job->nodes},
                          .client = job->client ?: LABEL_NONE,
                          .is_running = has_process || job->references > 0,
                          .started_at = job->started_at,
                          .duration = span - MIN(span, pauses),
                          .request_wait_time = job->request_wait_time,
                          .distinct_bytes = footprint_bytes(&job->footprint),
                          .waits = waits_copy(&job->waits)};
    memcpy(report->run.name, job->name, sizeof(job->name));
    snprintf(report->user_name, sizeof(report->user_name), "%s", job->user_name);
    for (size_t i = 0; i < job->jobs->worker_count; i++)
        for (Column column = 0; column < COLUMN_COUNT; column++)
            report->values[column] += job->ledgers[i].columns[column];
}

JobReports jobs_report(Jobs *jobs)
{
    JobReports reports = {.items = xcalloc(JOBS_MAX, sizeof(JobReport))};
    LOCK_SCOPE(&jobs->lock);

    for (size_t i = 0; i < JOBS_MAX && jobs->slots[i]; i++)
        if ((i == 0 || jobs->slots[i]->started_at != 0) && !jobs->slots[i]->is_replaced)
            fill_report(jobs->slots[i], &reports.items[reports.count++]);
    return reports;
}

void job_reports_clear(JobReports *reports)
{
    while (reports->count > 0)
        waits_clear(&reports->items[--reports->count].waits);
    free(TAKE_PTR(reports->items));
}
