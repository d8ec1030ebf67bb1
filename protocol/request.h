/* A client's request, understood: which API, which object, and whether the cache may answer it.
 *
 * Parsing never fails. Whatever could not be answered exactly as GCS would is REQUEST_OTHER, to be forwarded.
 * A Request borrows its method, target and headers, which must outlive it. */
#pragma once
#include "protocol/conditions.h"
#include "protocol/headers.h"
#include "protocol/range.h"

#define BUCKET_NAME_MAX 222
#define OBJECT_NAME_MAX 1024

/* Carries the object's name in the URL of a resumable session. Never sent upstream. */
#define SESSION_NAME_PARAMETER "gcscache_name"

typedef enum RequestKind {
    REQUEST_OTHER,
    REQUEST_MEDIA,   /* GET or HEAD of an object's bytes, by either API. */
    REQUEST_STAT,    /* GET of a JSON object resource. */
    REQUEST_LISTING, /* GET of a JSON listing of objects. */
    REQUEST_OWN,     /* Under /_gcscache/, by any method. */
} RequestKind;

/* How the path begins. */
typedef enum Route {
    ROUTE_XML,
    ROUTE_JSON,     /* /storage/v1/, or Node's /b/ */
    ROUTE_DOWNLOAD, /* /download/storage/v1/ */
    ROUTE_UPLOAD,   /* /upload/storage/v1/ or /resumable/upload/storage/v1/ */
    ROUTE_BATCH,    /* /batch/storage/v1 */
    ROUTE_OWN,
} Route;

typedef enum BucketScope {
    BUCKET_NONE,    /* A call on a project, a batch, or a route of ours. */
    BUCKET_NAMED,   /* In bucket. Copies and batches touch more: see changes.h. */
    BUCKET_UNCLEAR, /* Not a legal name, an unknown route, or a path that ".." may lead elsewhere. */
} BucketScope;

typedef struct Parameter {
    const char *name;
    const char *value;
} Parameter;

typedef struct Request {
    const char *method;
    const char *target;          /* As received. */
    const char *upstream_target; /* Path and query, to follow the upstream's URL. */
    Headers headers;             /* Borrowed: never add to it or clear it. */

    Api api;
    Route route;
    RequestKind kind;
    BucketScope bucket_scope;

    /* Decoded. They are set for every kind of request whose path has a legal one, and NULL otherwise. */
    const char *bucket;
    const char *name;
    const char *key; /* "bucket/name" */
    size_t key_length;

    const char *own_path;        /* REQUEST_OWN: what follows "/_gcscache/", without the query. */
    const char *billing_project; /* Or NULL. Safe in a header. */
    const char *session_name;    /* From SESSION_NAME_PARAMETER, or NULL. */
    const char *method_override; /* Or NULL. */

    bool is_head;
    bool only_reads; /* By its method and any override. For a batch, see changes.h. */
    bool has_token;  /* A bearer token that is not empty. */
    bool is_signed;  /* A signed URL, a form upload, or any Authorization but a bearer token. */
    bool has_encryption_key;
    bool has_dot_segments; /* "." or ".." between raw slashes, which a server on the way may collapse. */

    /* For REQUEST_MEDIA, REQUEST_STAT and REQUEST_LISTING, as far as each has them. */
    uint64_t generation; /* 0 for the live version. */
    Range range;
    Conditions conditions;
    const char *fields; /* Or NULL. */
    bool accepts_gzip;
    bool full_projection;
    bool pretty_print;

    /* Decoded. On the JSON API, the segments are those after the bucket: "o", NAME, "compose". On the XML
     * API there is at most one: the name, legal or not. */
    const char **segments;
    size_t segment_count;
    Parameter *parameters;
    size_t parameter_count;
    bool has_broken_escape;
} Request;

/* The target is raw: undecoded, with its query. Makes one allocation. */
Request *request_parse(const char *method, const char *target, const Header *headers, size_t header_count);
Request *request_free(Request *request); /* Accepts NULL; returns NULL. */
DEFINE_CLEANUP(Request *, request_free)

/* The first decoded value of that name, "" if it has none, or NULL if the name is absent. */
const char *request_query(const Request *request, const char *name);

/* The same, but NULL for an empty value too, which GCS takes as absent. */
const char *request_query_value(const Request *request, const char *name);

static inline const char *request_header(const Request *request, const char *name)
{
    return headers_get(&request->headers, name);
}

bool bucket_name_is_valid(const char *bucket);
bool object_name_is_valid(const char *name);
