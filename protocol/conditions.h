/* Preconditions of a read, in their query, x-goog-if-* and HTTP forms. */
#pragma once
#include "protocol/date.h"
#include "protocol/range.h"

typedef struct NumberCondition {
    bool is_set;
    uint64_t value;
} NumberCondition;

typedef struct Conditions {
    NumberCondition generation_match, generation_not_match;
    NumberCondition metageneration_match, metageneration_not_match;
    NumberCondition modified_since, unmodified_since; /* Seconds since 1970; XML only. */
    const char *etag_match, *etag_none_match;         /* Lists as sent, or NULL. */
} Conditions;

/* What conditions are tested against. */
typedef struct Validators {
    uint64_t generation;
    uint64_t metageneration;
    const char *etag;          /* That of the request's API, or NULL. */
    const char *last_modified; /* An HTTP date, or NULL. */
} Validators;

bool conditions_are_set(const Conditions *conditions);

/* Returns 0 to proceed, 304, 412, or -ENODATA if a validator that is needed is missing. */
int conditions_evaluate(const Conditions *conditions, Api api, const Validators *validators);
