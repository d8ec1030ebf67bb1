/* The window of a warm that follows its readers: the objects that it has started, and where the readers are among them.
 *
 *      passed          ahead
 *     --------|----------------|      The head is just past the furthest object that has been read.
 *            head             end     Objects are numbered in the order in which they are added.
 *
 * A read of a name that is neither ahead nor lately passed is a stray. When nearly all reads are strays, the readers
 * are somewhere else in the list, or are another job's. Pure. */
#pragma once
#include "daemon/service/warm/search.h"

typedef struct Window Window;

typedef struct WindowState {
    uint64_t ahead_objects, ahead_bytes;
    uint64_t offset; /* In the list, of the source that was read last. */
} WindowState;

/* It takes at most that much memory, and holds as many names as that allows. */
Window *window_new(size_t memory);
void window_free(Window *window);

WindowState window_state(const Window *window);
bool window_is_full(const Window *window); /* Of names. */

/* Adds an object of the source at that offset, and returns its number. */
uint64_t window_add(Window *window, uint64_t hash, uint64_t offset, uint64_t bytes);

/* Sets an object's size, cut to what keeps the bytes ahead within the limit, and returns that. */
uint64_t window_resize(Window *window, uint64_t number, uint64_t bytes, uint64_t limit);

bool window_has(const Window *window, uint64_t hash);

/* Returns whether the head has moved. */
bool window_note_read(Window *window, uint64_t hash);

/* If the readers seem to be elsewhere, returns true and the names that they have read lately. It does so again only
 * after more strays. */
bool window_take_strays(Window *window, Sample *ret);

/* Puts the head at another place in the list, after those names, with nothing ahead. */
void window_move(Window *window, uint64_t offset, const Passed *passed);
