#include "daemon/attach/terms.h"

#include "base/checksum.h"
#include "daemon/settings/loader.h"
#include "daemon/settings/state_dir.h"
#include "upstream/auth/identity.h"

/* The settings that do not change what a job may read or write, as whom, or how fresh it is. */
static const bool only_tunes[SETTING_COUNT] = {
    [SETTING_cache_size] = true,   [SETTING_written_share] = true, [SETTING_pin_share] = true,
    [SETTING_memory] = true,       [SETTING_workers] = true,       [SETTING_io_engine] = true,
    [SETTING_zero_copy] = true,    [SETTING_hedge] = true,         [SETTING_stall_timeout] = true,
    [SETTING_disk_timeout] = true, [SETTING_drain_timeout] = true, [SETTING_access_log] = true,
    [SETTING_price_get] = true,    [SETTING_price_list] = true,    [SETTING_price_gib] = true,
};

static uint64_t digest_text(const char *text, uint64_t seed)
{
    return hash64(text ?: "", strlen(text ?: ""), seed);
}

static uint64_t digest_identity(const Settings *settings)
{
    _cleanup_free_ char *error = NULL;
    Identity *identity;

    if (identity_find(settings->credentials, &identity, &error) < 0)
        return 0;

    /* Two keys of one account are one identity. A personal one is not lent to other users, which is a difference. */
    _cleanup_free_ char *file = identity->account ? NULL : json_dumps(identity->file, JSON_SORT_KEYS);
    uint64_t digest = identity->is_automatic && identity->file;
    const char *parts[] = {identity->account, file, identity->token_url, identity->quota_project};
    for (size_t i = 0; i < ELEMENTSOF(parts); i++)
        digest = digest_text(parts[i], digest);
    identity_free(identity);
    return digest;
}

/* Of the value, so that 60s equals 1m. Only lists of addresses and users have to be written alike. */
static uint64_t digest_setting(const Settings *settings, SettingId id)
{
    static const struct {
        bool is_text, is_set;
    } types[SETTING_COUNT] = {
#define X(field, type, ...) {__builtin_types_compatible_p(type, char *), __builtin_types_compatible_p(type, TextList)},
        SETTINGS(X)
#undef X
    };
    const Setting *setting = &setting_table[id];
    const void *field = setting_field(setting, (Settings *)settings);
    const TextList *set = field;
    uint64_t sum = 0;

    if (id == SETTING_credentials)
        return digest_identity(settings);
    if (id == SETTING_cache_dir) {
        _cleanup_free_ char *paths = settings_cache_paths(settings);

        return digest_text(paths, 0);
    }
    if (types[id].is_text)
        return digest_text(*(char *const *)field, 0);
    if (!types[id].is_set)
        return setting->kind->clear ? settings->reloading->digests[id] : hash64(field, setting->size, 0);
    for (size_t i = 0; i < set->count; i++)
        sum += digest_text(set->items[i], 0);
    return sum;
}

static void set_digest(json_t *terms, const char *name, uint64_t digest)
{
    json_object_set_new(terms, name, json_integer((json_int_t)digest));
}

void terms_update_rules(json_t *terms, const Settings *settings)
{
    uint64_t digest = 0;

    settings = settings_current(settings);
    for (SettingId id = 0; id < SETTING_COUNT; id++)
        if (setting_table[id].in_policy)
            set_digest(terms, setting_table[id].field, digest_setting(settings, id));

    for (const Rule *rule = settings->rules.items; rule < settings->rules.items + settings->rules.count; rule++) {
        digest = digest_text(rule->prefix, digest);
#define X(field, type, ...) digest = hash64(&rule->policy.field, sizeof(type), digest);
        POLICY_SETTINGS(X)
#undef X
    }
    set_digest(terms, "rules", digest);
}

json_t *terms_describe(const Settings *settings)
{
    json_t *terms = json_object();

    set_digest(terms, "version", digest_text(GCSCACHE_VERSION, 0));
    for (SettingId id = 0; id < SETTING_COUNT; id++)
        set_digest(terms, setting_table[id].field, digest_setting(settings, id));
    terms_update_rules(terms, settings);
    return terms;
}

void terms_compare(const json_t *terms, const Settings *job, Buffer *conflicts, Buffer *unapplied)
{
    json_auto_t *wanted = terms_describe(job);
    const char *name;
    json_t *digest;

    json_object_foreach (wanted, name, digest) {
        const Setting *setting = setting_find(name);
        Buffer *out = setting && only_tunes[setting - setting_table] ? unapplied : conflicts;

        if (json_equal(digest, json_object_get(terms, name)) ||
            (out == unapplied && !job->reloading->digests[setting - setting_table]))
            continue;
        buffer_printf(out, "%s%s", out->size ? ", " : "", setting_name(name).text);
    }
}
