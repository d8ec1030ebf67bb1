#include "cli/peers.h"

#include "base/log.h"
#include "cli/format.h"
#include "cli/report.h"
#include "protocol/url.h"

#define FAULTS_SHOWN 10

static const char *text_at(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name)) ?: "";
}

static double counted(const json_t *status, const json_t *earlier, const char *name)
{
    return number_in(json_object_get(status, "metrics"), name) - number_in(json_object_get(earlier, "metrics"), name);
}

static void format_faults(const json_t *members, Buffer *out)
{
    const json_t *member;
    size_t index, count = 0;

    json_array_foreach (members, index, member) {
        if (!*text_at(member, "fault") || ++count > FAULTS_SHOWN)
            continue;
        buffer_printf(out, "%12s%s ", "", streq(text_at(member, "state"), "down") ? "DOWN" : "REFUSED");
        buffer_append_escaped(out, text_at(member, "name"));
        buffer_append_text(out, *text_at(member, "name") ? " at " : "");
        buffer_append_escaped(out, text_at(member, "address"));
        buffer_append_text(out, ": ");
        buffer_append_escaped(out, text_at(member, "fault"));
        buffer_append_char(out, '\n');
    }
    if (count > FAULTS_SHOWN)
        buffer_printf(out, "%12sand %zu more\n", "", count - FAULTS_SHOWN);
}

static void format_members(const json_t *status, bool is_brief, Buffer *out)
{
    const json_t *peers = json_object_get(status, "peers");
    double down = counted(status, NULL, "peer_members_down"), refused = counted(status, NULL, "peer_members_refused");

    buffer_printf(out, "Group       %s up", figure_count(counted(status, NULL, "peer_members_up")).text);
    if (down > 0)
        buffer_printf(out, ", %s DOWN", figure_count(down).text);
    if (refused > 0)
        buffer_printf(out, ", %s REFUSED", figure_count(refused).text);
    buffer_append_text(out, "; this is ");
    buffer_append_escaped(out, text_at(peers, "node_name"));
    buffer_printf(out, ", with %s of copies\n", figure_bytes(counted(status, NULL, "disk_copies_bytes")).text);
    if (!is_brief)
        format_faults(json_object_get(peers, "members"), out);
}

void peers_format(const json_t *status, const json_t *earlier, double seconds, Buffer *out)
{
    static const char *const fallbacks[] = {"peer_fallbacks_down_total", "peer_fallbacks_slow_total",
                                            "peer_fallbacks_busy_total", "peer_fallbacks_damaged_total",
                                            "peer_fallbacks_declined_total"};
    double answers = counted(status, earlier, "peer_answers_total"), span = earlier ? seconds : 1, elsewhere = 0;
    const char *unit = earlier ? "/s" : "";

    if (!json_is_object(json_object_get(status, "peers")))
        return;
    format_members(status, earlier, out);
    buffer_printf(out, "Peers       received %s%s, sent %s%s",
                  figure_bytes(counted(status, earlier, "peer_received_bytes_total") / span).text, unit,
                  figure_bytes(counted(status, earlier, "peer_sent_bytes_total") / span).text, unit);
    if (answers > 0)
        buffer_printf(out, "; %s answered within 10 ms",
                      figure_percent(answers - counted(status, earlier, "peer_answers_slow_total"), answers).text);
    for (size_t i = 0; i < ELEMENTSOF(fallbacks); i++)
        elsewhere += counted(status, earlier, fallbacks[i]);
    if (elsewhere > 0)
        buffer_printf(out, "; %s fell back",
                      figure_percent(elsewhere, MAX(counted(status, earlier, "peer_requests_total"), elsewhere)).text);
    buffer_append_char(out, '\n');
}

json_t *peers_measure(const char *url, const json_t *status, const char *prefix)
{
    _cleanup_(buffer_clear) Buffer target = {0};
    _cleanup_free_ char *reason = NULL;
    double bytes = 0, pinned = 0;
    json_int_t answered = 0;
    const json_t *member;
    size_t index;

    if (!json_is_object(json_object_get(status, "peers")))
        return NULL;
    buffer_append_text(&target, "/_gcscache/group?prefix=");
    url_append_encoded(&target, prefix);

    json_auto_t *roll = report_fetch(url, target.data, &reason);
    const json_t *members = json_object_get(roll, "members");
    if (!members) {
        log_warning("cannot ask the other members: %s", reason ?: "the answer makes no sense");
        return NULL;
    }
    json_array_foreach (members, index, member) {
        const json_t *answer = json_object_get(member, "answer");

        answered += json_object_get(answer, "owned_bytes") != NULL;
        bytes += number_in(answer, "owned_bytes");
        pinned += number_in(answer, "pinned_bytes");
    }
    return json_pack("{s:I, s:I, s:I, s:I}", "bytes", (json_int_t)bytes, "pinned_bytes", (json_int_t)pinned, "members",
                     (json_int_t)json_array_size(members), "answered", answered);
}

void peers_format_measure(const json_t *measure, double whole_bytes, Buffer *out)
{
    double bytes = number_in(measure, "bytes");

    if (!measure)
        return;
    buffer_printf(out, "In group    %s", figure_bytes(bytes).text);
    if (whole_bytes > 0)
        buffer_printf(out, " (%s)", figure_percent(bytes, whole_bytes).text);
    buffer_printf(out, ", %s pinned; %s of %s members answered\n",
                  figure_bytes(number_in(measure, "pinned_bytes")).text,
                  figure_count(number_in(measure, "answered")).text, figure_count(number_in(measure, "members")).text);
}
