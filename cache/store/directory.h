/* A cache directory: its lock, its `state` file and its `segments` file. docs/format.md describes them. */
#pragma once
#include <sys/types.h>

#include "base/util.h"

#define CACHE_FORMAT 1
#define INDEX_FILE_NAME "data.mdb"

typedef struct DirectoryState {
    uint64_t format;
    uint64_t id; /* Random; tells this directory's segments from those of one that was wiped. */
    uint64_t segment_size;
    char open_in_boot[40]; /* The kernel's boot id, or "none" after a clean close. */
} DirectoryState;

typedef struct Directory {
    char *path;
    int fd;
    int segments_fd;
    DirectoryState state; /* Zeroed if the file was missing or damaged. */
    bool has_lost_state;  /* That, although there are segments. */
} Directory;

/* Creates and locks the directory and reads its state, changing nothing in it. -EBUSY if another daemon holds it. */
int directory_open(const char *path, Directory *ret);
void directory_close(Directory *directory);

/* The file system that holds the directory, or would if it were made. 0 if that cannot be told. */
dev_t directory_device(const char *path);

uint64_t directory_space_taken(const Directory *directory);

/* Free space, plus what our files already take. */
uint64_t directory_space(const Directory *directory);

/* Whether all that was written here has survived: it was closed cleanly, or the kernel has run ever since. */
bool directory_is_intact(const Directory *directory);

/* Durably records the state, as open in this boot or as cleanly closed. */
int directory_save_state(Directory *directory, bool is_open);

/* Opens the segments file and claims that much space for it. */
int directory_open_segments(Directory *directory, uint64_t size);

/* Returns false if the text is damaged. Of another format's state, only the format is read. */
bool directory_state_parse(const char *text, DirectoryState *ret);
