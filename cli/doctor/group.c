/* Whether the members of the daemon's group can reach each other, and agree. */
#include "cli/doctor/checks.h"
#include "cli/format.h"
#include "cli/report.h"

#define NAMED_MAX 10

/* The members of which something is true. */
typedef struct Some {
    size_t count;
    Buffer names;
} Some;

static const char *name_of(const json_t *member)
{
    return member_text(member, *member_text(member, "name") ? "name" : "address");
}

static void add_to(Some *some, const json_t *member)
{
    if (++some->count <= NAMED_MAX)
        buffer_printf(&some->names, "%s%s", some->count > 1 ? ", " : "", name_of(member));
}

static void warn_of(Report *report, Some *some, const char *finding, const char *remedy)
{
    if (some->count > NAMED_MAX)
        buffer_printf(&some->names, " and %zu more", some->count - NAMED_MAX);
    if (some->count > 0)
        report_add(report, SEVERITY_WARNING, remedy, "%s: %s", finding, some->names.data);
    buffer_clear(&some->names);
}

static void check_faults(Report *report, const json_t *members)
{
    const json_t *member;
    size_t index, count = 0;

    json_array_foreach (members, index, member) {
        if (!*member_text(member, "fault") || ++count > NAMED_MAX)
            continue;
        report_add(report, SEVERITY_WARNING,
                   streq(member_text(member, "state"), "refused")
                       ? "Give all members one account and upstream, and each its own node-name."
                       : "Its part of the cache is missing meanwhile. Start it, open the port of peer-listen between "
                         "the members, and give all the same peer-secret-file. Take it out of peers if it is gone.",
                   "member %s is not used: %s", name_of(member), member_text(member, "fault"));
    }
    if (count > NAMED_MAX)
        report_add(report, SEVERITY_WARNING, "`gcscache status --json` lists them.", "%zu more members are not used",
                   count - NAMED_MAX);
}

static bool answers_alike(const json_t *member, const json_t *other, const char *field)
{
    return json_equal(json_object_get(json_object_get(member, "answer"), field),
                      json_object_get(json_object_get(other, "answer"), field));
}

static double capacity_of(const json_t *member)
{
    return json_number_value(json_object_get(json_object_get(member, "answer"), "capacity_bytes"));
}

static void check_agreement(Report *report, const json_t *members)
{
    const json_t *self = json_array_get(members, 0), *member;
    Some other_list = {0}, other_version = {0}, small = {0};
    double capacity = 0;
    size_t index, count = 0;

    json_array_foreach (members, index, member) {
        count += json_object_get(member, "answer") != NULL;
        capacity += capacity_of(member);
    }
    json_array_foreach (members, index, member) {
        if (!json_object_get(member, "answer"))
            continue;
        if (!answers_alike(member, self, "list_hash") || !answers_alike(member, self, "members_up"))
            add_to(&other_list, member);
        if (!answers_alike(member, self, "version"))
            add_to(&other_version, member);
        if (capacity_of(member) < capacity / (double)count / 2)
            add_to(&small, member);
    }

    if (count > 1)
        report_ok(report, "%zu members of the group answer, with %s of cache together", count,
                  figure_bytes(capacity).text);
    else
        report_add(report, SEVERITY_WARNING, "Check the peers setting, and that the other members are running.",
                   "this node is alone in its group");
    warn_of(report, &other_list, "members that see another group than this node does",
            "For a few minutes after a change that is normal. Otherwise give all the same peers, and let each reach "
            "all the others: until then GCS sends some bytes twice.");
    warn_of(report, &other_version, "members with another version of gcscache", "Finish the upgrade.");
    warn_of(report, &small, "members with less than half the usual cache",
            "Every member owns an equal part, so these fill first. Give all the same cache-size.");
}

static void check_zones(Report *report, const json_t *peers)
{
    const json_t *members = json_object_get(peers, "members"), *member;
    const char *own = "";
    Some elsewhere = {0};
    bool is_listed = false;
    size_t index;

    json_array_foreach (members, index, member)
        if (streq(member_text(member, "state"), "self")) {
            is_listed = true;
            own = member_text(member, "zone");
        }
    json_array_foreach (members, index, member)
        if (*own && *member_text(member, "zone") && !streq(member_text(member, "zone"), own))
            add_to(&elsewhere, member);
    warn_of(report, &elsewhere, "members in another zone",
            "Traffic between zones is billed, while GCS's in the region is free. Make a group for each zone.");
    if (!is_listed)
        report_add(report, SEVERITY_WARNING,
                   "Add its address, and check peer-listen. Until then no other member asks it for what it owns.",
                   "this node does not find itself among its peers");
}

void check_group(Report *report, const char *url)
{
    _cleanup_free_ char *reason = NULL;
    json_auto_t *status = report_fetch(url, "/_gcscache/status", &reason);
    const json_t *peers = json_object_get(status, "peers");

    if (!json_is_object(peers))
        return;

    json_auto_t *roll = report_fetch(url, "/_gcscache/group?prefix=", &reason);
    if (!roll) {
        report_add(report, SEVERITY_WARNING, "Read the daemon's log.", "cannot ask the group's members: %s", reason);
        return;
    }
    check_agreement(report, json_object_get(roll, "members"));
    check_faults(report, json_object_get(roll, "members"));
    check_zones(report, peers);
}
