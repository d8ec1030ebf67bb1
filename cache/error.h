/* Why a read failed. These are negative, so a step can return one in place of a count. */
#pragma once

typedef enum ReadError {
    ERROR_NONE = 0,

    /* An Origin ends a call with one of these. */
    ERROR_NOT_FOUND = -1000, /* There is no such object, or no such generation of it. */
    ERROR_BAD_RANGE,         /* The range begins at or past the end. */
    ERROR_DENIED,            /* The origin refuses the request, and would again. */
    ERROR_NOT_CACHEABLE,     /* It answers, but with nothing that the cache can keep, such as transcoded bytes. */
    ERROR_NO_MEMORY,
    ERROR_UNAVAILABLE, /* It is unreachable or failing, after all tries. */
    ERROR_CANCELLED,   /* By the caller, or because the daemon is stopping. */

    /* The cache adds these. */
    ERROR_VERSION_GONE, /* Resolve the name again. */
    ERROR_CORRUPT,      /* The object does not match the origin's checksum. */
    ERROR_QUARANTINED,  /* It recently did not, so a range of it is refused. */
    ERROR_DISK,         /* No cache disk gives or takes the block. */
    ERROR_ABANDONED,    /* Whoever was filling the block gave up early. A reader that needs it fetches it itself. */
} ReadError;
