#include "protocol/conditions.h"

#include "protocol/headers.h"

bool conditions_are_set(const Conditions *conditions)
{
    return conditions->generation_match.is_set || conditions->generation_not_match.is_set ||
           conditions->metageneration_match.is_set || conditions->metageneration_not_match.is_set ||
           conditions->modified_since.is_set || conditions->unmodified_since.is_set || conditions->etag_match ||
           conditions->etag_none_match;
}

static void unquote(const char **text, size_t *length)
{
    if (*length >= 2 && (*text)[0] == '"' && (*text)[*length - 1] == '"') {
        *text += 1;
        *length -= 2;
    }
}

/* Quotes are optional on both sides, since the JSON API sends its etags bare. */
static bool etag_is_listed(const char *list, const char *etag)
{
    size_t length, etag_length = strlen(etag);

    unquote(&etag, &etag_length);
    for (const char *element; (element = header_list_next(&list, &length));) {
        if (length == 1 && *element == '*')
            return true;
        unquote(&element, &length);
        if (length == etag_length && memcmp(element, etag, length) == 0)
            return true;
    }
    return false;
}

static bool equals(NumberCondition condition, uint64_t value)
{
    return condition.is_set && condition.value == value;
}

static bool differs(NumberCondition condition, uint64_t value)
{
    return condition.is_set && condition.value != value;
}

int conditions_evaluate(const Conditions *conditions, Api api, const Validators *validators)
{
    if (differs(conditions->generation_match, validators->generation) ||
        differs(conditions->metageneration_match, validators->metageneration))
        return 412;
    if (equals(conditions->generation_not_match, validators->generation) ||
        equals(conditions->metageneration_not_match, validators->metageneration))
        return 304;

    if ((conditions->etag_match || conditions->etag_none_match) && !validators->etag)
        return -ENODATA;
    bool failed = conditions->etag_match && !etag_is_listed(conditions->etag_match, validators->etag);
    bool unchanged = conditions->etag_none_match && etag_is_listed(conditions->etag_none_match, validators->etag);

    /* Unlike RFC 9110, the JSON API ignores dates and lets If-None-Match win. */
    if (api == API_JSON)
        return unchanged ? 304 : failed ? 412 : 0;

    if (conditions->modified_since.is_set || conditions->unmodified_since.is_set) {
        uint64_t modified;

        if (!validators->last_modified || !http_date_parse(validators->last_modified, &modified))
            return -ENODATA;
        if (!conditions->etag_match && conditions->unmodified_since.is_set)
            failed = modified > conditions->unmodified_since.value;
        if (!conditions->etag_none_match && conditions->modified_since.is_set)
            unchanged = modified <= conditions->modified_since.value;
    }
    return failed ? 412 : unchanged ? 304 : 0;
}
