#include "daemon/service/usage/process.h"

#include <inttypes.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/thread.h"
#include "protocol/text.h"

/* A directory service may hang, and must not take the daemon with it. */
#define USER_NAME_SECONDS_MAX 2

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdef"
#define UNIT_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ:_.@-"

/* The outermost match wins, so a pod goes before its containers. */
static bool name_by_component(const char *component, size_t length, char *ret)
{
    static const struct {
        const char *mark, *characters, *label;
        size_t least, shown;
    } kinds[] = {
        {"job_", DIGITS, SLURM_JOB_PREFIX, 1, 20},  {"pod", HEX_DIGITS, "pod-", 8, 8},
        {"-pod", HEX_DIGITS, "pod-", 8, 8},         {"docker-", HEX_DIGITS, "docker-", 64, 12},
        {"libpod-", HEX_DIGITS, "podman-", 64, 12},
    };

    for (size_t i = 0; i < ELEMENTSOF(kinds); i++) {
        const char *mark = memmem(component, length, kinds[i].mark, strlen(kinds[i].mark));
        const char *id = mark ? mark + strlen(kinds[i].mark) : "";
        size_t size = strspn(id, kinds[i].characters);

        if (mark && size >= kinds[i].least && (mark == component || *mark == '-')) {
            snprintf(ret, JOB_NAME_MAX + 1, "%s%.*s", kinds[i].label, (int)MIN(size, kinds[i].shown), id);
            return true;
        }
    }
    return false;
}

void cgroup_name_job(const char *path, char ret[JOB_NAME_MAX + 1])
{
    const char *last = path;

    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        last = slash + 1;
        if (name_by_component(last, strcspn(last, "/"), ret))
            return;
    }

    size_t length = strspn(last, UNIT_CHARACTERS), stem = length - MIN(length, strlen(".service"));
    snprintf(ret, JOB_NAME_MAX + 1, "%.*s", streq(last + stem, ".service") ? (int)stem : 0, last);
}

/* Returns what follows the first line's start that matches, to be freed; or NULL. */
static char *read_field(pid_t pid, const char *file, const char *line_start)
{
    _cleanup_free_ char *path = xasprintf("/proc/%d/%s", pid, file);
    _cleanup_(buffer_clear) Buffer text = {0};

    if (file_read(path, &text) < 0)
        return NULL;
    for (char *cursor = text.data, *line; (line = strsep(&cursor, "\n"));)
        if (startswith(line, line_start))
            return xstrdup(line + strlen(line_start));
    return NULL;
}

static uint64_t read_status_number(pid_t pid, const char *line_start, uint64_t fallback)
{
    _cleanup_free_ char *field = read_field(pid, "status", line_start);
    const char *cursor = field;
    uint64_t number;

    return field && scan_u64(&cursor, &number) ? number : fallback;
}

Process process_find(pid_t pid)
{
    _cleanup_free_ char *cgroup = read_field(pid, "cgroup", "0::");
    Process process = {.user = (uid_t)read_status_number(pid, "Uid:\t", USER_UNKNOWN)};

    cgroup_name_job(cgroup ?: "", process.job);
    pid = (pid_t)read_status_number(pid, "Tgid:\t", 0); /* FUSE names a thread. */
    for (size_t i = 0; i < LINEAGE_MAX && pid > 0; i++) {
        process.lineage[i] = pid;
        pid = (pid_t)read_status_number(pid, "PPid:\t", 0);
    }
    return process;
}

bool process_is_running(pid_t pid)
{
    return pid > 0 && (kill(pid, 0) == 0 || errno == EPERM);
}

/* "NAMESPACE,USER,PID,PARENT,...;JOB" */
char *process_describe(pid_t pid, uid_t user)
{
    Process process = process_find(pid);
    Buffer text = {0};

    buffer_printf(&text, "%" PRIu64 ",%u", pid_namespace(), user);
    for (size_t i = 0; i < LINEAGE_MAX && process.lineage[i]; i++)
        buffer_printf(&text, ",%d", process.lineage[i]);
    buffer_printf(&text, ";%s", process.job);
    return buffer_take(&text);
}

bool process_parse(const char *text, Process *ret)
{
    uint64_t namespace, number;

    if (!scan_u64(&text, &namespace) || *text++ != ',' || !scan_u64(&text, &number) || number > UINT32_MAX)
        return false;
    *ret = (Process){.user = (uid_t)number};
    for (size_t i = 0; i < LINEAGE_MAX && *text == ','; i++) {
        text++;
        if (!scan_u64(&text, &number) || number > INT32_MAX)
            return false;
        ret->lineage[i] = (pid_t)number;
    }
    if (*text++ != ';' || (*text && !job_name_is_valid(text)))
        return false;
    memcpy(ret->job, text, strlen(text));
    if (namespace == pid_namespace())
        return true;

    /* Here those numbers mean other processes, and without a cgroup the mount's own container says more. */
    memset(ret->lineage, 0, sizeof(ret->lineage));
    return *ret->job;
}

uint64_t pid_namespace(void)
{
    static _Atomic uint64_t known;
    struct stat info;

    if (known == 0 && stat("/proc/self/ns/pid", &info) == 0)
        known = info.st_ino;
    return known;
}

bool job_name_is_valid(const char *name)
{
    return !isempty(name) && strlen(name) <= JOB_NAME_MAX && utf8_is_valid(name) && !has_control_bytes(name) &&
           *name != '(';
}

static void *look_up_name(void *context)
{
    struct passwd entry, *found = NULL;
    char strings[4 * KIB];

    getpwuid_r((uid_t)(uintptr_t)context, &entry, strings, sizeof(strings), &found);
    return found && job_name_is_valid(found->pw_name) ? xstrdup(found->pw_name) : NULL;
}

char *user_name(uid_t user)
{
    pthread_t thread = thread_start("user-name", look_up_name, (void *)(uintptr_t)user);
    struct timespec deadline;
    void *name = NULL;

    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += USER_NAME_SECONDS_MAX;
    if (pthread_timedjoin_np(thread, &name, &deadline) != 0)
        pthread_detach(thread);
    return name ?: xasprintf("%u", user);
}
