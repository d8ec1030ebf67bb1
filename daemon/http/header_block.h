/* Gives a response all of its headers at once.
 *
 * libmicrohttpd allocates three times for each header, which for the seventeen of a GCS reply is a fifth of the cost of
 * a small hit. So it gets a single one, whose value runs on over the lines of the others. */
#pragma once
#include <microhttpd.h>

#include "base/buffer.h"

/* A zeroed HeaderBlock is empty. */
typedef struct HeaderBlock {
    Buffer lines;
    Buffer filler;
} HeaderBlock;

/* Leaves out a header that HTTP cannot carry. */
void header_block_add(HeaderBlock *block, struct MHD_Response *response, const char *name, const char *value);

/* Leaves the block empty, ready for the next response. */
bool header_block_attach(HeaderBlock *block, struct MHD_Response *response);
void header_block_free(HeaderBlock *block);
