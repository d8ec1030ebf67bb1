#include "cli/warm/absent.h"

#include "base/log.h"
#include "cli/format.h"
#include "cli/warm/ask.h"

#define NAMED_MAX 20

void absences_clear(Absences *absences)
{
    json_decref(absences->told);
}

void absences_tell(Absences *absences, const json_t *answer, bool needs_all)
{
    const char *name;
    json_t *member;
    size_t unnamed = 0;

    absences->told = absences->told ?: json_object();
    json_object_foreach (json_object_get(json_object_get(answer, "members"), "missing"), name, member) {
        bool is_failure = needs_all || json_is_true(json_object_get(member, "owns_stripes"));

        absences->is_failure |= is_failure;
        if (json_object_get(absences->told, name))
            continue;
        json_object_set_new(absences->told, name, json_true());
        if (json_object_size(absences->told) > NAMED_MAX)
            unnamed++;
        else if (is_failure)
            log_error("member %s has not done its part: %s", name, text_in(member, "reason"));
        else
            log_warning("member %s is left out, and the others take its part: %s", name, text_in(member, "reason"));
    }
    if (unnamed > 0)
        log_warning("and %zu more; gcscache status --json lists the members", unnamed);
}

double members_in(const json_t *answer)
{
    return MAX(number_in(json_object_get(answer, "members"), "answered"), 1);
}

void append_members(Buffer *out, const json_t *answer)
{
    double count = members_in(answer);

    if (json_object_get(answer, "members"))
        buffer_printf(out, " on %s member%s", figure_count(count).text, plural_of(count));
}
