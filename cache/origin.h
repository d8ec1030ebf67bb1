/* What the cache needs from the service behind it. upstream/gcs_origin.c implements this, and tests fake it.
 * Another source of blocks is another Origin, which passes on to GCS's what it cannot answer.
 *
 * An Origin belongs to one loop. It hides every failure that another try can mend, so the cache sees at most one
 * answer, then bytes in order, then the end. Callbacks never run inside start(). */
#pragma once
#include "base/clock.h"
#include "base/util.h"
#include "cache/error.h"

/* What one member of a group owns: an aligned part of an object, or all of a smaller one. */
#define STRIPE_BYTES (16 * MIB)

static inline uint64_t stripe_at(uint64_t offset)
{
    return offset / STRIPE_BYTES;
}

typedef struct ObjectInfo {
    uint64_t generation;
    uint64_t metageneration;
    uint64_t size;
    uint32_t crc32c;
    bool has_crc32c;
    bool may_grow; /* Not known to be finalized, in a bucket where objects grow within a generation. */
} ObjectInfo;

/* As much of an ObjectInfo as some reply has told. */
typedef struct PartialInfo {
    uint64_t generation, metageneration; /* 0 if not told. */
    uint64_t size;
    bool has_size;
    bool is_vague; /* It told something more, which cannot be compared. */
} PartialInfo;

typedef enum Priority {
    PRIORITY_DEMAND,     /* A client waits for it now. */
    PRIORITY_AHEAD,      /* A client has asked for it, and will get there. */
    PRIORITY_GUESS,      /* Nobody has asked for it. */
    PRIORITY_BACKGROUND, /* It was ordered, as by `warm`, and nobody waits. */
    PRIORITY_COUNT,
} Priority;

/* Only these calls are hedged, and the others give up sooner. */
static inline bool priority_is_awaited(Priority priority)
{
    return priority <= PRIORITY_AHEAD;
}

typedef enum CallKind {
    CALL_HEAD,     /* The blob describes the object to a reader of its bytes. */
    CALL_BYTES,    /* The same, and a range of the bytes follows. */
    CALL_RESOURCE, /* The blob describes the object to a stat. */
    CALL_LISTING,  /* A client's listing. The blob is the reply's body. */
    CALL_PAGE,     /* One page of the objects whose keys begin with the call's. No blob. */
} CallKind;

typedef struct ListedObject {
    const char *key;
    ObjectInfo info;
    Slice resource; /* As the blob of a CALL_RESOURCE, if wants_resources and the listing has it. */
} ListedObject;

/* The live objects on a page, in order. Empty if the listing does not describe them well enough. */
typedef struct ListedPage {
    const ListedObject *objects;
    size_t count;
    bool hides_no_names;    /* No live name between the first and the last is left out. */
    bool is_last;           /* No page follows. */
    const char *next_token; /* Of the page that follows, or NULL. */
    bool is_empty;          /* It is the last, and has neither objects nor folders. */
} ListedPage;

/* Whether the page shows that no name begins with that of its nth object and a slash. */
static inline bool page_shows_childless(const ListedPage *page, size_t n)
{
    const char *key = page->objects[n].key;

    for (size_t later = n + 1; later < page->count && page->hides_no_names; later++) {
        const unsigned char *rest = (const unsigned char *)startswith(page->objects[later].key, key);

        if (!rest || *rest >= '/')
            return !rest || *rest > '/';
    }
    return false;
}

/* Lasts only for the call. */
typedef struct Answer {
    ObjectInfo info;
    Slice blob;
    uint64_t offset, length; /* CALL_BYTES: what will follow, which is the range cut at the object's end. */
    ListedPage page;         /* CALL_LISTING and CALL_PAGE. */

    /* From a peer. */
    nsec_t age;       /* Of its check, which GCS's own answers have none of. */
    bool is_volatile; /* It has seen the name change. */
} Answer;

/* How long ago a peer may have checked what it answers. A zeroed one demands a new check. */
typedef struct AgeLimit {
    nsec_t max_age;

    /* For the version that the caller has already, unless the generation is 0. */
    uint64_t known_generation, known_metageneration;
    nsec_t known_max_age;
} AgeLimit;

static inline bool age_limit_knows(const AgeLimit *limit, const ObjectInfo *info)
{
    return info->generation == limit->known_generation && info->metageneration == limit->known_metageneration;
}

/* Whom a call may be put to, in a group. */
typedef enum CallRoute {
    CALL_ROUTE_ANY,
    CALL_ROUTE_AS_OWNER, /* A peer takes this node for the owner, so none that outranks it is asked. */
    CALL_ROUTE_GCS,
} CallRoute;

/* Narrows a CALL_PAGE. Each may be NULL. Names have no bucket. */
typedef struct PageQuery {
    const char *first_name, *end_name; /* From the first on, and before the end. */
    const char *glob;
    const char *token; /* From the page before. */
} PageQuery;

/* The caller keeps it, and its strings, until done(). */
typedef struct Call {
    CallKind kind;
    Priority priority;
    const char *key;     /* "bucket/name" */
    const char *project; /* Who pays, or NULL. */
    uint64_t generation; /* 0 for the live one. Once answered, every further try is pinned to that answer's. */

    uint64_t offset, length; /* CALL_BYTES. The length is never 0. */
    bool is_suffix;          /* CALL_BYTES: the last `length` bytes instead. */
    uint64_t likely_bytes;   /* CALL_BYTES: if fewer than the length are likely to come; else 0. */
    uint64_t lead_bytes;     /* PRIORITY_AHEAD: what its reader has to get through before it needs these. */
    bool full_projection;    /* CALL_RESOURCE */
    const char *target;      /* CALL_LISTING: path and query. */
    bool wants_resources;    /* CALL_LISTING */
    PageQuery page;          /* CALL_PAGE */

    /* For peers. */
    CallRoute route;
    AgeLimit age_limit;
    bool is_stat;        /* The stricter trust of stats applies. */
    bool needs_no_check; /* The caller trusts the generation already. */

    /* What the call would be told if the known version were still live, or if the probed object were no folder. A
     * listing may then answer it. Both may be NULL. */
    const Answer *expected;
    const char *probed_key; /* CALL_LISTING */

    /* Returns how many of the answer's bytes are wanted; the call then ends well after those. */
    uint64_t (*answered)(struct Call *call, const Answer *answer);
    void (*received)(struct Call *call, const void *data, size_t size);

    /* Where received() would copy the next bytes to, up to the end of their block. The origin may put them there
     * itself. A CALL_BYTES without it goes to no peer. */
    void *(*place)(struct Call *call);

    /* Always called, once and last. */
    void (*done)(struct Call *call, ReadError error);

    const char *refusal; /* During done(): the origin's own words for a refused CALL_PAGE, or NULL. */
    bool is_from_peer;   /* During received(). */
    void *handle;        /* The origin's. */
} Call;

/* How to ask for bytes that nobody waits for, just now. */
typedef struct RunAdvice {
    bool requests_are_scarce; /* Each call should ask for as much as there is memory for. */
    uint64_t bytes_max;       /* Otherwise for at most this, unless it is 0. */
    size_t streams;           /* How many calls can run at once. */
} RunAdvice;

typedef struct Origin {
    /* The call may have to wait its turn, by its priority. */
    void (*start)(struct Origin *origin, Call *call);

    /* Both at any time before done(), but not from the call's own callbacks. */
    void (*promote)(struct Origin *origin, Call *call); /* A client has come to wait for it. */
    void (*cancel)(struct Origin *origin, Call *call);  /* Only done() follows. */

    RunAdvice (*advise)(struct Origin *origin);
} Origin;
