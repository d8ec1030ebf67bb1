/* JSON object resources: what they say, the blob that keeps one, and the answer to a stat.
 *
 * A blob leaves out what follows from the object's bucket and name, so it serves only the name that it came from. */
#pragma once
#include "protocol/errors.h"
#include "protocol/object.h"

typedef struct ResourceFacts {
    ObjectFacts object;
    bool is_finalized; /* Has timeFinalized. */
    bool has_customer_encryption;
    bool has_retrieval_fee; /* By its storage class. */
} ResourceFacts;

/* Reads the reply to a stat, and appends its blob unless blob is NULL. Ask for a blob only if the stat had no
 * "fields", and say whether it had projection=full. Returns -EBADMSG if the name, generation or metageneration
 * is missing, or the size of an object that is not empty. */
int resource_parse(const char *json, size_t size, bool full_projection, ResourceFacts *ret, Buffer *blob);

/* The same for a parsed resource. */
struct json_t;
int resource_from_json(struct json_t *resource, bool full_projection, ResourceFacts *ret, Buffer *blob);

/* Whether the blob holds the projection that a REQUEST_STAT asks for. */
bool resource_can_answer(const Request *request, const void *blob, size_t size);

/* The resource in a blob, which the caller releases; or NULL if the blob lacks the projection or is damaged. */
struct json_t *resource_unpack(const char *bucket, const char *name, bool full_projection, const void *blob,
                               size_t size);

/* Fills an empty reply with a 200, 304 or 412 whose links begin with base_url, such as "http://localhost:7427".
 * Returns -ENODATA unless resource_can_answer(), and -EBADMSG if the blob is damaged. */
int resource_answer(const Request *request, const void *blob, size_t size, const char *base_url, Reply *reply);
