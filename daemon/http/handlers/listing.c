#include "daemon/http/handlers/listing.h"

#include "daemon/http/handlers/cached.h"
#include "daemon/service/mentions.h"
#include "protocol/json.h"
#include "protocol/lease.h"
#include "protocol/links.h"
#include "protocol/listing.h"

/* Clients share a page, and each has its links rewritten this much at a time. */
#define PIECE_BYTES (16 * KIB)

typedef struct Listing {
    Read *read;
    char *cache_key, *prefix, *base_url;

    Slice unsent; /* Of the page. */
    LinkRewriter rewriter;
    Buffer piece;
} Listing;

static void rewind_page(Listing *listing, Slice page)
{
    listing->unsent = page;
    listing->rewriter = link_rewriter(listing->base_url);
}

static void rewrite_next_piece(Listing *listing)
{
    Slice *unsent = &listing->unsent;
    size_t count = MIN(unsent->size, PIECE_BYTES);

    json_scan(&listing->rewriter.scanner, unsent->data, count, &listing->piece);
    *unsent = (Slice){(const char *)unsent->data + count, unsent->size - count};
    if (unsent->size == 0)
        json_scan_end(&listing->rewriter.scanner, &listing->piece);
}

/* A first pass over the page finds its length. A page of one piece needs no second. */
static void set_body(Exchange *exchange, Slice page)
{
    Listing *listing = exchange->state;
    uint64_t size = 0;

    for (rewind_page(listing, page); listing->unsent.size > 0; size += listing->piece.size) {
        listing->piece.size = 0;
        rewrite_next_piece(listing);
    }
    if (page.size <= PIECE_BYTES) {
        exchange_body_copy(exchange, listing->piece.data, listing->piece.size);
        return;
    }
    listing->piece.size = 0;
    rewind_page(listing, page);
    exchange_body_stream(exchange, size);
}

static ssize_t read_piece(Exchange *exchange, char *buffer, size_t size)
{
    Listing *listing = exchange->state;
    size_t done = 0;

    while (done < size && listing->piece.size + listing->unsent.size > 0) {
        if (listing->piece.size == 0)
            rewrite_next_piece(listing);

        size_t count = MIN(size - done, listing->piece.size);
        memcpy(buffer + done, listing->piece.data ?: "", count);
        buffer_consume(&listing->piece, count);
        done += count;
    }
    return done > 0 ? (ssize_t)done : BODY_END;
}

/* The cache learns from whole resources only, but the client learns from whatever it asked for. */
static void note_trimmed_items(const Exchange *exchange, Slice page)
{
    MentionScanner *scanner =
        mention_scanner_new(exchange->request, NULL, 200, &(Headers){0}, note_mention, exchange->worker->service);

    mention_scan(scanner, page.data, page.size);
    mention_scanner_free(scanner);
}

static void respond(Exchange *exchange)
{
    const Request *request = exchange->request;
    const char *empty =
        request->pretty_print ? "{\n  \"kind\": \"storage#objects\"\n}\n" : "{\"kind\":\"storage#objects\"}";
    ReadStatus status;
    ReadHead head;

    if (!cached_poll(exchange, ((Listing *)exchange->state)->read, &status, &head))
        return;

    Slice page = head.version->resource.size > 0 ? head.version->resource : slice_of_text(empty);
    if (head.outcome != OUTCOME_HIT && !listing_query(request).has_complete_items)
        note_trimmed_items(exchange, page);
    set_body(exchange, page);
    exchange_add_header(exchange, "Content-Type", JSON_CONTENT_TYPE);
    exchange_add_header(exchange, "Cache-Control", "private, max-age=0, must-revalidate, no-transform");
    cached_add_lease(exchange, ((Listing *)exchange->state)->read);
    exchange_set_outcome(exchange, head.outcome);
    exchange_send(exchange, 200);
}

static void finish(Exchange *exchange)
{
    Listing *listing = exchange->state;

    read_close(listing->read);
    json_scan_end(&listing->rewriter.scanner, NULL);
    buffer_clear(&listing->piece);
    free(listing->cache_key);
    free(listing->prefix);
    free(listing->base_url);
    free(listing);
}

void listing_start(Exchange *exchange)
{
    static const Handler handler = {.respond = respond, .read = read_piece, .finish = finish};
    static const ReadClient client = {.wake = cached_wake};
    const Request *request = exchange->request;
    ListingQuery query = listing_query(request);
    Listing *listing = xnew(Listing);

    listing->cache_key = listing_cache_key(request);
    listing->prefix = xasprintf("%s/%s", request->bucket, query.prefix);
    listing->base_url = exchange_base_url(exchange);

    ReadRequest asked = {.kind = READ_LISTING,
                         .account = exchange_account(exchange),
                         .bucket = request->bucket,
                         .key = listing->prefix,
                         .project = request->billing_project,
                         .wants_lease = request_header(request, LEASE_HEADER),
                         .listing = {request->upstream_target, listing->cache_key, query.is_directory_probe}};
    listing->read = read_start(exchange->worker, &asked, &client, exchange);
    exchange_hand_over(exchange, &handler, listing);
}
