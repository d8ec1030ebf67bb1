#include "daemon/settings/table.h"

#include <ctype.h>

#define HELP_WIDTH 80
#define HELP_INDENT 6

const Setting setting_table[SETTING_COUNT] = {
#define X(field, type, kind, fallback, words, help) \
    {#field, &kind_##kind, fallback, words, help, false, offsetof(Settings, field), sizeof(type)},
    SETTINGS(X)
#undef X
#define X(field, type, kind, fallback, words, help) \
    {#field, &kind_##kind, fallback, words, help, true, offsetof(Policy, field), sizeof(type)},
        POLICY_SETTINGS(X)
#undef X
};

SettingName setting_name(const char *field)
{
    SettingName name = {0};

    assert(strlen(field) < sizeof(name.text));
    for (char *out = name.text; *field; field++)
        *out++ = (char)(*field == '_' ? '-' : *field);
    return name;
}

SettingName setting_variable(const char *field)
{
    SettingName name = {0};

    assert(strlen(field) < sizeof(name.text));
    for (char *out = name.text; *field; field++)
        *out++ = (char)toupper((unsigned char)*field);
    return name;
}

const Setting *setting_find(const char *name)
{
    for (SettingId id = 0; id < SETTING_COUNT; id++)
        if (spelled_alike(name, setting_table[id].field))
            return &setting_table[id];
    return NULL;
}

Guess setting_guess(const char *name, const char *other)
{
    Guess guess = {.typed = name};

    for (SettingId id = 0; id < SETTING_COUNT; id++)
        guess_offer(&guess, setting_table[id].field);
    guess_offer(&guess, other);
    return guess;
}

void *setting_field(const Setting *setting, Settings *settings)
{
    return (setting->in_policy ? (char *)&settings->policy : (char *)settings) + setting->offset;
}

static char *describe_default(const Setting *setting)
{
    return setting->fallback_words ? xstrdup(setting->fallback_words) : xasprintf("`%s`", setting->fallback);
}

/* Wraps the text, and drops its Markdown. */
static void append_paragraph(Buffer *out, const char *text)
{
    size_t column = 0;

    for (size_t length; *text; text += length + (text[length] == ' ')) {
        length = strcspn(text, " ");
        if (column > 0 && column + 1 + length > HELP_WIDTH) {
            buffer_append_char(out, '\n');
            column = 0;
        }

        int gap = column == 0 ? HELP_INDENT : 1;
        buffer_printf(out, "%*s", gap, "");
        column += (size_t)gap + length;
        for (size_t i = 0; i < length; i++)
            if (text[i] != '`')
                buffer_append_char(out, text[i]);
    }
    buffer_append_char(out, '\n');
}

void settings_format_help(Buffer *out)
{
    for (const Setting *setting = setting_table; setting < setting_table + SETTING_COUNT; setting++) {
        _cleanup_free_ char *fallback = describe_default(setting);
        _cleanup_free_ char *text = xasprintf("%s. Default: %s.", setting->help, fallback);

        buffer_printf(out, setting->kind == &kind_boolean ? "  --%s[=%s]%s\n" : "  --%s %s%s\n",
                      setting_name(setting->field).text, setting->kind->placeholder,
                      setting->kind->separators ? ",..." : "");
        append_paragraph(out, text);
    }
}

void settings_format_reference(Buffer *out)
{
    buffer_append_text(out, "| Setting | Default | Meaning |\n|---|---|---|\n");
    for (const Setting *setting = setting_table; setting < setting_table + SETTING_COUNT; setting++) {
        _cleanup_free_ char *fallback = describe_default(setting);

        buffer_printf(out, "| `%s` | %s | %s.%s%s |\n", setting_name(setting->field).text, fallback, setting->help,
                      setting->kind->separators ? " A list." : "", setting->in_policy ? " A rule can change it." : "");
    }
}
