/* Follows the JSON API's replies in pieces of any size, without building a tree, and picks out chosen strings.
 *
 * It checks nothing: what is not JSON passes through unchanged. Its memory is bounded whatever the input. */
#pragma once

#include "base/buffer.h"

typedef struct JsonScanner JsonScanner;

typedef struct JsonVisitor {
    /* Space-separated keys of the members to look inside. Others, such as the user's metadata, are passed over. */
    const char *containers;
    /* Sees the key of every member. Returns whether its value, if that is a string, goes to take(). */
    bool (*wants)(JsonScanner *scanner, const char *key);
    /* Gets the string with its escapes and without its quotes, and appends what replaces it unless out is NULL. */
    void (*take)(JsonScanner *scanner, const char *key, Slice text, Buffer *out);
    void (*object_ended)(JsonScanner *scanner); /* May be NULL. */
} JsonVisitor;

/* Embedded in its owner, who zeroes it and sets the visitor. */
struct JsonScanner {
    const JsonVisitor *visitor;

    enum {
        JSON_BETWEEN_STRINGS,
        JSON_IN_KEY,
        JSON_IN_WANTED_STRING,
        JSON_IN_OTHER_STRING,
    } place;
    bool is_escaped, is_value, is_wanted;
    size_t depth, skipped_depth;
    char key[32];
    size_t key_length;
    Buffer held; /* The wanted string so far. */
};

/* Copies the piece to out, unless that is NULL. The start of a wanted string is held back until its end has come. */
void json_scan(JsonScanner *scanner, const char *json, size_t size, Buffer *out);
/* Appends what is held back, unless out is NULL, and frees the scanner's memory. */
void json_scan_end(JsonScanner *scanner, Buffer *out);
