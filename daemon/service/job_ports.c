#include "daemon/service/job_ports.h"

#include <jansson.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/file.h"
#include "base/lock.h"
#include "base/log.h"

#define FILE_NAME "jobs.json"
#define ENTRY_FORMAT "{s:s, s:I, s:i, s:i, s:s, s:i}"

/* Of ports, and of containers. FileDescriptorStoreMax= in the unit has room for as many. */
#define ENTRIES_OF_A_KIND 32

typedef struct Entry {
    JobRun run;
    char mark[CONTAINER_MARK_SIZE];
    int port; /* 0 with a mark. */
    int fd;   /* -1 if the acceptor has the socket, or there is none. */
} Entry;

typedef struct Entries {
    Entry items[2 * ENTRIES_OF_A_KIND]; /* The oldest first. */
    size_t count;
} Entries;

struct JobPorts {
    const char *state_dir;
    Jobs *jobs;
    char *owner; /* A file with another is from before the machine's start, or from a daemon on another port. */
    bool serves_loopback;
    int events;
    Lock registering; /* Held while the file is written. */
    Lock lock;        /* Changing the entries takes both, and reading them either. */
    Entries entries;
};

static int port_of(int fd)
{
    SocketAddress address = address_of_socket(fd);

    return address_port(&address);
}

static bool is_reached_from_loopback(int fd)
{
    SocketAddress address = address_of_socket(fd);
    bool is_any = address.any.sa_family == AF_INET ? address.v4.sin_addr.s_addr == INADDR_ANY
                                                   : IN6_IS_ADDR_UNSPECIFIED(&address.v6.sin6_addr);

    return is_any || address_is_loopback(&address);
}

static int open_port(Entry *entry)
{
    ListenAddress at;

    listen_address_parse("127.0.0.1:0", &at);
    at.address.v4.sin_port = htons((uint16_t)entry->port);
    entry->fd = listen_address_open(&at);
    if (entry->fd < 0)
        return entry->fd;
    entry->port = port_of(entry->fd);
    return 0;
}

/* Under systemd, clients then queue during a restart, as they do on the daemon's own port. */
static void serve_port(const JobPorts *ports, int fd)
{
    epoll_ctl(ports->events, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, .data.fd = fd});
    sd_pid_notify_with_fds(0, false, "FDSTORE=1\nFDNAME=job", &fd, 1);
}

static bool parse_entry(json_t *item, Entry *ret)
{
    const char *name, *mark;
    json_int_t user;
    int pid, nodes, port;

    if (json_unpack(item, ENTRY_FORMAT, "name", &name, "user", &user, "pid", &pid, "nodes", &nodes, "container", &mark,
                    "port", &port) < 0 ||
        !job_name_is_valid(name) || port < 0 || port > UINT16_MAX)
        return false;
    *ret = (Entry){.run = {.user = (uid_t)user, .pid = pid, .nodes = (unsigned)nodes}, .port = port, .fd = -1};
    snprintf(ret->run.name, sizeof(ret->run.name), "%s", name);
    snprintf(ret->mark, sizeof(ret->mark), "%s", mark);
    return true;
}

static void restore(JobPorts *ports, Entry *entry, const int *listeners, size_t listener_count)
{
    bool is_open = entry->port == 0;

    for (size_t i = 0; i < listener_count; i++)
        is_open |= port_of(listeners[i]) == entry->port;

    int r = is_open ? 0 : open_port(entry);
    if (r < 0) {
        log_warning("cannot open port %d again for the job %s: %s", entry->port, entry->run.name, strerror(-r));
        return;
    }
    if (!is_open)
        serve_port(ports, entry->fd);
    if (process_is_running(entry->run.pid))
        jobs_start(ports->jobs, &entry->run);
    ports->entries.items[ports->entries.count++] = *entry;
}

static char *describe_owner(const int *listeners, size_t listener_count)
{
    _cleanup_(buffer_clear) Buffer boot = {0};

    file_read("/proc/sys/kernel/random/boot_id", &boot);
    return xasprintf("%.36s:%d", boot.data ?: "", listener_count > 0 ? port_of(listeners[0]) : 0);
}

JobPorts *job_ports_open(const char *state_dir, Jobs *jobs, const int *listeners, size_t listener_count)
{
    JobPorts *ports = xnew(JobPorts);

    ports->state_dir = state_dir;
    ports->jobs = jobs;
    ports->owner = describe_owner(listeners, listener_count);
    ports->events = epoll_create1(EPOLL_CLOEXEC);
    for (size_t i = 0; i < listener_count; i++)
        ports->serves_loopback |= is_reached_from_loopback(listeners[i]);
    if (!state_dir)
        return ports;

    _cleanup_free_ char *path = xasprintf("%s/" FILE_NAME, state_dir);
    json_auto_t *saved = json_load_file(path, 0, NULL);
    json_t *item;
    size_t index;
    Entry entry;

    if (streq(json_string_value(json_object_get(saved, "owner")) ?: "", ports->owner))
        json_array_foreach (json_object_get(saved, "jobs"), index, item)
            if (index < ELEMENTSOF(ports->entries.items) && parse_entry(item, &entry))
                restore(ports, &entry, listeners, listener_count);
    return ports;
}

void job_ports_close(JobPorts *ports)
{
    if (!ports)
        return;
    for (size_t i = 0; i < ports->entries.count; i++)
        closep(&ports->entries.items[i].fd);
    closep(&ports->events);
    free(ports->owner);
    free(ports);
}

int job_ports_descriptor(const JobPorts *ports)
{
    return ports->events;
}

int job_ports_next_ready(const JobPorts *ports)
{
    struct epoll_event event;

    return epoll_wait(ports->events, &event, 1, 0) == 1 ? event.data.fd : -1;
}

static int save(const JobPorts *ports, const Entries *entries)
{
    json_t *items = json_array();
    json_auto_t *saved = json_pack("{s:s, s:o}", "owner", ports->owner, "jobs", items);

    for (const Entry *entry = entries->items; entry < entries->items + entries->count; entry++)
        json_array_append_new(items, json_pack(ENTRY_FORMAT, "name", entry->run.name, "user",
                                               (json_int_t)entry->run.user, "pid", entry->run.pid, "nodes",
                                               (int)entry->run.nodes, "container", entry->mark, "port", entry->port));

    _cleanup_free_ char *text = json_dumps(saved, JSON_INDENT(2));
    return ports->state_dir && text ? file_replace(ports->state_dir, FILE_NAME, (Slice){text, strlen(text)}) : -ENOTDIR;
}

static Entry *find_same(Entries *entries, const JobRegistration *wanted)
{
    for (Entry *entry = entries->items; entry < entries->items + entries->count; entry++)
        if (streq(entry->mark, wanted->mark) &&
            (*entry->mark || (entry->run.user == wanted->run.user && streq(entry->run.name, wanted->run.name))))
            return entry;
    return NULL;
}

static void make_unique(Entries *entries, JobRegistration *wanted)
{
    _cleanup_free_ char *stem = xstrdup(wanted->run.name);
    const Entry *same;

    for (unsigned number = 2; (same = find_same(entries, wanted)) && process_is_running(same->run.pid); number++) {
        _cleanup_free_ char *name = xasprintf("%s#%u", stem, number);

        if (*wanted->mark || !job_name_is_valid(name))
            return;
        memcpy(wanted->run.name, name, strlen(name) + 1);
    }
}

/* Returns a free entry at the end, or else the oldest of its kind whose job has ended, or else NULL. */
static Entry *find_room(Entries *entries, bool is_container)
{
    Entry *end = entries->items + entries->count, *oldest = NULL;
    size_t alike = 0;

    for (Entry *entry = entries->items; entry < end; entry++)
        if ((entry->port == 0) == is_container) {
            alike++;
            oldest = oldest ?: process_is_running(entry->run.pid) ? NULL : entry;
        }
    if (alike >= ENTRIES_OF_A_KIND || entries->count == ELEMENTSOF(entries->items))
        return oldest;
    *end = (Entry){.fd = -1};
    entries->count++;
    return end;
}

static int enter(JobPorts *ports, JobRegistration *wanted)
{
    LOCK_SCOPE(&ports->registering);
    Entries next = ports->entries;

    if (!*wanted->mark && !ports->serves_loopback)
        return -EADDRNOTAVAIL;
    if (wanted->is_unique)
        make_unique(&next, wanted);

    Entry *place = find_same(&next, wanted);
    if (place && process_is_running(place->run.pid))
        return place->port;
    place = place ?: find_room(&next, *wanted->mark);
    if (!place)
        return -EUSERS;

    Entry entry = {.run = wanted->run, .port = place->port, .fd = place->fd};
    bool is_new_port = entry.port == 0 && !*wanted->mark;
    memcpy(entry.mark, wanted->mark, sizeof(entry.mark));
    int r = is_new_port ? open_port(&entry) : 0;
    if (r < 0)
        return r;

    memmove(place, place + 1, (size_t)(next.items + next.count - 1 - place) * sizeof(Entry));
    next.items[next.count - 1] = entry;
    r = save(ports, &next);
    if (r < 0 && is_new_port) {
        /* The job could not outlive a restart of the daemon. */
        close(entry.fd);
        return r;
    }
    if (is_new_port)
        serve_port(ports, entry.fd);

    LOCK_SCOPE(&ports->lock);
    ports->entries = next;
    return entry.port;
}

int job_ports_register(JobPorts *ports, JobRegistration *registration)
{
    int port = enter(ports, registration);

    if (port >= 0)
        jobs_start(ports->jobs, &registration->run);
    else
        log_warning_limited(
            "the job %s goes without its name, which needs a port on 127.0.0.1 and a file in state-dir: %s",
            registration->run.name, port == -EUSERS ? "too many are running" : strerror(-port));
    return port;
}

bool job_ports_find(JobPorts *ports, uint16_t port, const char *mark, char ret[JOB_NAME_MAX + 1])
{
    LOCK_SCOPE(&ports->lock);
    const Entry *found = NULL;

    for (const Entry *entry = ports->entries.items; entry < ports->entries.items + ports->entries.count; entry++)
        if (entry->port == port || (!found && *mark && streq(entry->mark, mark)))
            found = entry;
    if (found)
        memcpy(ret, found->run.name, sizeof(found->run.name));
    return found;
}
