/* Guesses at what the kernel does not say: what a look-up is for, whether a file's pages are still cached, and how much
 * of a file will be read. A wrong one costs bytes or time, but never gives wrong bytes. Thread-safe. Does no I/O. */
#pragma once
#include "mount/nodes.h"

typedef struct Guesses Guesses;

Guesses *guesses_new(void); /* To be freed. */

/* If so, the look-up may fetch the file's first block. `known` is what the name last stood for, or NULL. */
bool guess_lookup_is_for_open(const Operation *operation, const Node *known);
void guesses_note_fetching_lookup(const Operation *operation);

/* Whether the file is small and not in the page cache, so that it is best read as it is opened. Once for each open. */
bool guess_open_needs_bytes(const Operation *operation, Node *node);

/* Whether all of the file is going to be read. Once for each read. */
bool guess_read_is_one_of_all(Guesses *guesses, Node *node, uint64_t offset, uint64_t length);

void guesses_note_close(Guesses *guesses, Node *node);
