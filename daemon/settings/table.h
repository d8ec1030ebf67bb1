/* The settings as data, made from the lists in settings.h. */
#pragma once
#include "daemon/settings/kinds.h"
#include "daemon/settings/spelling.h"

typedef enum SettingId {
#define X(field, ...) SETTING_##field,
    SETTINGS(X)
    POLICY_SETTINGS(X)
#undef X
        SETTING_COUNT
} SettingId;

typedef struct Setting {
    const char *field; /* The name, with underscores. */
    const Kind *kind;
    const char *fallback;
    const char *fallback_words;
    const char *help;
    bool in_policy;
    size_t offset; /* In Policy or in Settings. */
    size_t size;
} Setting;

extern const Setting setting_table[SETTING_COUNT];

typedef struct SettingName {
    char text[32];
} SettingName;

/* As users write it: cache-dir. */
SettingName setting_name(const char *field);

/* GCSCACHE_CACHE_DIR, without its prefix. */
SettingName setting_variable(const char *field);

/* Returns NULL for an unknown name. */
const Setting *setting_find(const char *name);

/* The nearest field, among the settings and one other word. */
Guess setting_guess(const char *name, const char *other);

void *setting_field(const Setting *setting, Settings *settings);
