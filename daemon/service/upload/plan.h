/* What a client's upload asks for, in terms that a compose can reproduce; and the reply that it expects. No I/O. */
#pragma once
#include "protocol/errors.h"
#include "protocol/json.h"
#include "protocol/upload.h"

typedef struct UploadPlan {
    char *key;           /* "bucket/name" */
    char *project;       /* Who pays, or NULL. */
    char *authorization; /* The client's latest, or NULL. Never saved. */
    json_t *resource;    /* The compose's destination. */
    char *conditions;    /* More of the compose's query, each with its "&". */
    char *fields;        /* Of the reply, or NULL. */
    bool pretty_print;
    bool is_resumable;
    uint64_t length; /* Or UPLOAD_SIZE_UNKNOWN. Unless it is resumable, only an upper bound. */
} UploadPlan;

/* Takes the resource that the body describes, or NULL, and the type that it gives the bytes, or NULL. Returns false
 * if the request asks for anything that would come out differently. Clear the plan either way. */
bool plan_make(const Request *request, json_t *resource, const char *content_type, UploadPlan *plan);

/* The same for the request that opens a resumable session, with its whole body. */
bool plan_make_resumable(const Request *request, const Buffer *body, UploadPlan *plan);

/* Adds the checksum and metadata that a request may have in its headers. Returns false if it has an MD5. */
bool plan_add_headers(UploadPlan *plan, const Request *request);

/* Whether the CRC32C is the one that the client has stated, if any. */
bool plan_accepts_crc32c(const UploadPlan *plan, uint32_t crc);

/* Whether the resource is that of a composite object with the plan's custom metadata. */
bool plan_could_have_made(const UploadPlan *plan, const json_t *resource);

/* The request that publishes the staged objects under the real name, and deletes them. The first call lists one. */
void plan_add_source(json_t *sources, const char *name, uint64_t generation);
void plan_describe_compose(const UploadPlan *plan, json_t *sources, Buffer *target, Buffer *body);

/* Fills an empty reply as GCS answers the upload that made this resource. */
void plan_reply(const UploadPlan *plan, const Request *request, const char *base_url, json_t *resource, Reply *reply);

/* Both for resumable uploads. */
json_t *plan_to_json(const UploadPlan *plan);
bool plan_from_json(json_t *json, UploadPlan *plan);

void plan_clear(UploadPlan *plan);

static inline int plan_bucket_length(const UploadPlan *plan)
{
    return (int)strcspn(plan->key, "/");
}

/* Appends the object's path on the JSON API. */
void plan_append_path(const UploadPlan *plan, Buffer *target);
