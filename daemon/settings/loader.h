/* The state of settings_load(), shared by its steps. A step that fails returns -EINVAL and leaves a message in error.
 */
#pragma once
#include "daemon/settings/table.h"

/* In the order that they are read: each overrides those before it. */
typedef enum SettingSource {
    SOURCE_DEFAULT,
    SOURCE_FILE,
    SOURCE_VARIABLE,
    SOURCE_FLAG,
} SettingSource;

/* Where a value was given. */
typedef struct Place {
    SettingSource source;
    unsigned line;
} Place;

typedef struct Loader {
    Settings *settings;
    Place places[SETTING_COUNT];
    uint64_t digests[SETTING_COUNT]; /* Of what was written for each. */
    char *file;                      /* As the user named it. */
    char *file_directory;            /* Absolute, or NULL. */
    char *error;
} Loader;

/* The message begins with the place and, unless it is NULL, the field as it is spelled there. */
int loader_fail(Loader *loader, Place place, const char *field, const char *format, ...) _printf_(4, 5);

/* Reads the text into any target of that kind. */
int loader_read(Loader *loader, Place place, const char *field, const Kind *kind, const char *text, void *target);

/* A list grows within one source, and is replaced by the next. */
int loader_set(Loader *loader, Place place, const Setting *setting, const char *text);

int loader_read_file(Loader *loader);

/* Works out the remaining defaults, and checks the settings against each other. */
int loader_resolve(Loader *loader);

/* Sorts the rules and completes their policies. Their prefixes must differ. */
void rules_link(Settings *settings);

typedef struct Reloading {
    const Settings *_Atomic current;
    ARRAY_OF(Settings *) later; /* All are kept, since a worker may still be reading any of them. */
    TextList arguments;
    char *file;
    uint64_t digests[SETTING_COUNT];
} Reloading;

Reloading *reloading_new(const Settings *first, char *const *arguments, const Loader *loader);
void reloading_free(Reloading *reloading); /* Accepts NULL. */
