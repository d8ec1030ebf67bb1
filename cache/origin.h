/* What the cache needs from the service behind it. The daemon implements this over HTTP; tests may fake it.
 *
 * An Origin belongs to one loop. It hides every failure that another try can mend, so the cache sees at most one
 * answer, then bytes in order, then the end. Callbacks never run inside start(). */
#pragma once
#include "base/util.h"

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

/* Lasts only for the call. */
typedef struct Answer {
    ObjectInfo info;
    Slice blob;
    uint64_t offset, length; /* CALL_BYTES: what will follow, which is the range cut at the object's end. */
    ListedPage page;         /* CALL_LISTING and CALL_PAGE. */
} Answer;

/* Narrows a CALL_PAGE. Each may be NULL. Names have no bucket. */
typedef struct PageQuery {
    const char *first_name, *end_name; /* From the first on, and before the end. */
    const char *glob;
    const char *token; /* From the page before. */
} PageQuery;

/* The caller keeps it, and its strings, until done(). */
typedef struct Call {
    CallKind kind;
    const char *key;     /* "bucket/name" */
    const char *project; /* Who pays, or NULL. */
    uint64_t generation; /* 0 for the live one. Once answered, every further try is pinned to that answer's. */

    uint64_t offset, length; /* CALL_BYTES. The length is never 0. */
    bool is_suffix;          /* CALL_BYTES: the last `length` bytes instead. */
    bool is_speculative;     /* Nobody waits for it yet: it is not hedged, and gives up sooner. */
    bool full_projection;    /* CALL_RESOURCE */
    const char *target;      /* CALL_LISTING: path and query. */
    bool wants_resources;    /* CALL_LISTING */
    PageQuery page;          /* CALL_PAGE */

    /* Returns how many of the answer's bytes are wanted; the call then ends well after those. */
    uint64_t (*answered)(struct Call *call, const Answer *answer);
    void (*received)(struct Call *call, const void *data, size_t size);

    /* Always called, once and last, with 0 or:
     *   -ENOENT     there is no such object, or no such generation of it
     *   -ERANGE     the range begins at or past the end
     *   -EACCES     refused for any other lasting reason, or not something to cache: forward the client's request
     *   -ENOBUFS    there is no memory for the reply just now
     *   -EAGAIN     unreachable or failing, after all tries
     *   -ECANCELED  it was cancelled, or the daemon is stopping */
    void (*done)(struct Call *call, int error);

    const char *refusal; /* During done(): the origin's own words for a refused CALL_PAGE, or NULL. */
    void *handle;        /* The origin's. */
} Call;

typedef struct Origin {
    void (*start)(struct Origin *origin, Call *call);

    /* At any time before done(), but not from the call's own callbacks. Only done() follows. */
    void (*cancel)(struct Origin *origin, Call *call);

    /* Asked about a name that the cache has guessed, before anything is fetched. */
    bool (*may_cache)(struct Origin *origin, const char *key);
} Origin;
