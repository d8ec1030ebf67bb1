#include "daemon/service/identify.h"

#include <arpa/inet.h>
#include <fts.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/service/socket_owner.h"

#define CGROUPS_REMEMBERED 256
#define ROOT_CGROUP 1

typedef struct Cgroup {
    uint64_t id;
    char job[JOB_NAME_MAX + 1];
} Cgroup;

struct Identifier {
    Jobs *jobs;
    JobPorts *ports;
    int netlink;
    size_t cgroups_seen;
    Cgroup cgroups[CGROUPS_REMEMBERED];
};

Identifier *identifier_new(Jobs *jobs, JobPorts *ports)
{
    Identifier *identifier = xnew(Identifier);

    *identifier = (Identifier){.jobs = jobs, .ports = ports, .netlink = socket_owner_open()};
    return identifier;
}

void identifier_free(Identifier *identifier)
{
    if (identifier)
        closep(&identifier->netlink);
    free(identifier);
}

/* Opening a cgroup by its id takes a privilege, so this searches the tree, which is in memory. */
static void search_cgroups(Cgroup *cgroup)
{
    char *root = access("/sys/fs/cgroup/unified", F_OK) == 0 ? "/sys/fs/cgroup/unified" : "/sys/fs/cgroup";
    FTS *tree = fts_open((char *[]){root, NULL}, FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT | FTS_XDEV, NULL);

    if (!tree)
        return;
    for (const FTSENT *entry; (entry = fts_read(tree));)
        if (entry->fts_info == FTS_D && entry->fts_ino == cgroup->id) {
            cgroup_name_job(entry->fts_path + strlen(root), cgroup->job);
            break;
        }
    fts_close(tree);
}

static const char *job_of_cgroup(Identifier *identifier, uint64_t id)
{
    if (id <= ROOT_CGROUP)
        return "";
    for (const Cgroup *known = identifier->cgroups; known < identifier->cgroups + CGROUPS_REMEMBERED; known++)
        if (known->id == id)
            return known->job;

    Cgroup *cgroup = &identifier->cgroups[identifier->cgroups_seen++ % CGROUPS_REMEMBERED];
    *cgroup = (Cgroup){.id = id};
    search_cgroups(cgroup);
    return cgroup->job;
}

/* Empty unless the client is in another network namespace. */
static void foreign_address(const Requester *requester, char ret[CONTAINER_MARK_SIZE])
{
    struct in6_addr ip = address_ip(&requester->peer);
    bool is_v4 = IN6_IS_ADDR_V4MAPPED(&ip);

    *ret = '\0';
    if (requester->user == USER_UNKNOWN && !address_is_loopback(&requester->peer))
        inet_ntop(is_v4 ? AF_INET : AF_INET6, ip.s6_addr + (is_v4 ? 12 : 0), ret, CONTAINER_MARK_SIZE);
}

void container_mark(const Requester *requester, char ret[CONTAINER_MARK_SIZE])
{
    foreign_address(requester, ret);
    if (requester->cgroup > ROOT_CGROUP)
        snprintf(ret, CONTAINER_MARK_SIZE, "cgroup %" PRIu64, requester->cgroup);
}

Requester identify(Identifier *identifier, int fd, const SocketAddress *peer)
{
    SocketAddress own = address_of_socket(fd);
    SocketOwner owner = {.user = USER_UNKNOWN};
    char mark[CONTAINER_MARK_SIZE], name[JOB_NAME_MAX + 1] = "";

    socket_owner_find(identifier->netlink, &own, peer, &owner);
    Requester requester = {.peer = *peer, .user = owner.user, .cgroup = owner.cgroup};
    container_mark(&requester, mark);
    if (!job_ports_find(identifier->ports, address_port(&own), mark, name))
        foreign_address(&requester, name);

    const char *found = *name ? name : job_of_cgroup(identifier, owner.cgroup);
    requester.job = jobs_get(identifier->jobs, *found ? found : LABEL_NONE, owner.user);
    return requester;
}
