/* Points the URLs in GCS's replies at the daemon, since clients follow them to any host.
 *
 * A base_url is like "http://localhost:7427", with no final slash. Output is appended, and whatever cannot be
 * understood is copied as it is. */
#pragma once
#include "protocol/json_scan.h"
#include "protocol/request.h"

/* Whether the reply to this request is the API's own JSON, or a batch of it, and so may hold links. False for
 * downloads, whose bytes may be JSON too. */
bool links_may_be_in_reply(const Request *request);

/* Rewrites mediaLink and selfLink in a resource, a listing or a rewrite's reply, and changes no other byte. */
void links_rewrite_json(const char *json, size_t size, const char *base_url, Buffer *out);

/* The same in pieces, which go through json_scan(). */
typedef struct LinkRewriter {
    JsonScanner scanner;
    const char *base_url; /* Borrowed. */
} LinkRewriter;

LinkRewriter link_rewriter(const char *base_url);

/* The same in each part of a batch's reply, whose Content-Type is given. */
void links_rewrite_batch_reply(const char *content_type, const char *body, size_t size, const char *base_url,
                               Buffer *out);

/* Turns the target of each call in a batch into a path, as for a request of its own. */
void links_rewrite_batch_request(const char *content_type, const char *body, size_t size, Buffer *out);

/* Returns the Location of a resumable session as the client should see it, to be freed. The name, which is
 * Changes.session_name and may be NULL, comes back as Request.session_name. */
char *links_rewrite_location(const char *location, const char *upstream_url, const char *base_url, const char *name);

/* The part of a mediaLink or selfLink from "/download/storage/v1/" or "/storage/v1/" on, or NULL. */
const char *link_find_path(const char *link, size_t length);
