/* Gathers the settings from their defaults, the file, the variables and the flags. */
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/checksum.h"
#include "daemon/settings/flags.h"
#include "daemon/settings/loader.h"

#define VARIABLE_PREFIX "GCSCACHE_"

int loader_fail(Loader *loader, Place place, const char *field, const char *format, ...)
{
    Buffer line = {0};
    char message[2048];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    if (place.source == SOURCE_FILE)
        buffer_printf(&line, "%s:%u: ", loader->file, place.line);
    if (field && place.source == SOURCE_VARIABLE)
        buffer_printf(&line, VARIABLE_PREFIX "%s: ", setting_variable(field).text);
    else if (field)
        buffer_printf(&line, "%s%s: ", place.source == SOURCE_FLAG ? "--" : "", setting_name(field).text);
    buffer_append_text(&line, message);

    assert(!loader->error);
    loader->error = buffer_take(&line);
    return -EINVAL;
}

int loader_read(Loader *loader, Place place, const char *field, const Kind *kind, const char *text, void *target)
{
    Value value = {text, place.source == SOURCE_FILE ? loader->file_directory : NULL};
    _cleanup_free_ char *problem = kind_read(kind, value, target);

    return problem ? loader_fail(loader, place, field, "%s", problem) : 0;
}

int loader_set(Loader *loader, Place place, const Setting *setting, const char *text)
{
    Place *previous = &loader->places[setting - setting_table];
    void *target = setting_field(setting, loader->settings);
    uint64_t *digest = &loader->digests[setting - setting_table];
    bool is_added = setting->kind->separators && previous->source == place.source;
    const Kind *kind = setting->kind;

    if (kind->clear && !is_added)
        kind->clear(target);
    *digest = hash64(text, strlen(text), is_added ? *digest : 0);
    *previous = place;
    return loader_read(loader, place, setting->field, kind, text, target);
}

static int fail_unknown(Loader *loader, const char *argument)
{
    const Place place = {.source = SOURCE_FLAG};
    _cleanup_free_ char *name = flag_name(argument + strspn(argument, "-"));
    const Setting *setting = setting_find(name);

    if (*argument != '-')
        return loader_fail(loader, place, NULL, "unexpected argument \"%.200s\"; settings are given as --%s VALUE",
                           name, setting ? setting_name(setting->field).text : "NAME");
    return loader_fail(loader, place, NULL, "unknown flag --%.200s; did you mean --%s?", name,
                       setting_name(setting_guess(name, "config").best).text);
}

/* Takes --config at once. The other flags are applied last, so that they override the file and the variables. */
static int scan_flags(Loader *loader, char *const *arguments, Arguments *parsed)
{
    int r = flags_parse((CommandFlag[]){{0}}, arguments, parsed, &loader->error);

    for (size_t i = 0; i < parsed->settings.count; i++) {
        const SettingFlag *flag = &parsed->settings.items[i];

        if (flag->setting)
            continue;
        if (loader->file || !*flag->text)
            return loader_fail(loader, (Place){.source = SOURCE_FLAG}, "config", "name exactly one file");
        loader->file = xstrdup(flag->text);
    }
    return r == -ENOENT ? fail_unknown(loader, parsed->unknown) : r;
}

static int read_variable(Loader *loader, const char *entry)
{
    const Place place = {.source = SOURCE_VARIABLE};
    _cleanup_free_ char *name = xstrndup(entry, strcspn(entry, "="));
    const char *text = entry + strlen(name);
    const Setting *setting = setting_find(name);

    if (!*text++ || streq(name, "CONFIG"))
        return 0;
    if (setting)
        return *text || setting->kind == &kind_buckets ? loader_set(loader, place, setting, text) : 0;

    /* Others use the prefix too: Kubernetes sets GCSCACHE_PORT beside a Service of that name. */
    Guess guess = setting_guess(name, "config");
    if (!guess_is_close(&guess))
        return 0;
    return loader_fail(loader, place, NULL,
                       "unknown variable " VARIABLE_PREFIX "%s; did you mean " VARIABLE_PREFIX "%s?", name,
                       setting_variable(guess.best).text);
}

static int load(Loader *loader, char *const *arguments)
{
    _cleanup_(arguments_clear) Arguments parsed = {.syntax = SYNTAX_SETTINGS};
    const char *file = getenv(VARIABLE_PREFIX "CONFIG");

    if (scan_flags(loader, arguments, &parsed) < 0)
        return -EINVAL;
    if (!loader->file && !isempty(file))
        loader->file = xstrdup(file);

    for (const Setting *setting = setting_table; setting < setting_table + SETTING_COUNT; setting++)
        if (setting->fallback && loader_set(loader, (Place){.source = SOURCE_DEFAULT}, setting, setting->fallback) < 0)
            return -EINVAL;
    if (loader->file && loader_read_file(loader) < 0)
        return -EINVAL;
    for (char **entry = environ; entry && *entry; entry++)
        if (startswith(*entry, VARIABLE_PREFIX) && read_variable(loader, *entry + strlen(VARIABLE_PREFIX)) < 0)
            return -EINVAL;
    for (size_t i = 0; i < parsed.settings.count; i++) {
        const SettingFlag *flag = &parsed.settings.items[i];

        if (flag->setting && loader_set(loader, (Place){.source = SOURCE_FLAG}, flag->setting, flag->text) < 0)
            return -EINVAL;
    }
    return loader_resolve(loader);
}

int settings_load(char *const *arguments, Settings **ret, char **ret_error)
{
    _cleanup_(settings_freep) Settings *settings = xnew(Settings);
    Loader loader = {.settings = settings};
    int result = load(&loader, arguments);

    if (result == 0)
        settings->reloading = reloading_new(settings, arguments, &loader);
    free(loader.file);
    free(loader.file_directory);
    if (result < 0)
        *ret_error = loader.error;
    else
        *ret = TAKE_PTR(settings);
    return result;
}

void settings_free(Settings *settings)
{
    if (!settings)
        return;
    for (const Setting *setting = setting_table; setting < setting_table + SETTING_COUNT; setting++)
        if (setting->kind->clear)
            setting->kind->clear(setting_field(setting, settings));
    for (size_t i = 0; i < settings->rules.count; i++) {
        free(settings->rules.items[i].name);
        free(settings->rules.items[i].prefix);
    }
    free(settings->rules.items);
    reloading_free(settings->reloading);
    free(settings);
}
