/* The settings file. inih is fed line by line, which gives every message a line number. It gets no values, since its
 * usual build cuts lines at 200 bytes and takes comments from inside quotes. */
#include <ctype.h>
#include <fcntl.h>
#include <ini.h>
#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

#include "daemon/settings/loader.h"
#include "protocol/text.h"

#define FILE_BYTES_MAX MIB
#define LINE_BYTES_MAX (64 * KIB)
#define SPACES " \t\v\f"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct Reader {
    Loader *loader;
    const char *rest;
    char *line;        /* The latest, whole. */
    const char *value; /* In that line. */
    Place place;
    Place section; /* Of the latest heading; line 0 before the first. */
    Rule *rule;    /* That section's rule, once it has a key. */
} Reader;

static int read_text(Loader *loader, Buffer *text)
{
    _cleanup_(closep) int fd = open(loader->file, O_RDONLY | O_CLOEXEC);
    const Place nowhere = {0};
    char chunk[4096];
    ssize_t size = -1;

    while (fd >= 0 && text->size <= FILE_BYTES_MAX && (size = read(fd, chunk, sizeof(chunk))) > 0)
        buffer_append(text, chunk, (size_t)size);
    if (size < 0)
        return loader_fail(loader, nowhere, "config", "cannot read %s: %s", loader->file, strerror(errno));
    if (text->size > FILE_BYTES_MAX)
        return loader_fail(loader, nowhere, "config", "%s is larger than 1 MiB; is it the right file?", loader->file);
    if (text->size > 0 && strlen(text->data) != text->size)
        return loader_fail(loader, nowhere, "config", "%s is UTF-16 or is not text; save it as UTF-8", loader->file);
    return 0;
}

static int end_section(Reader *reader)
{
    const Rule *rule = TAKE_PTR(reader->rule);

    if (rule && !rule->prefix)
        return loader_fail(reader->loader, reader->section, NULL,
                           "[rule %s] has no prefix; add a line like prefix = gs://bucket/datasets/", rule->name);
    return 0;
}

/* The no-break space comes with text that is pasted from a web page. */
static void replace_no_break_spaces(char *line)
{
    for (char *space; (space = strstr(line, "\xc2\xa0")); line = space) {
        *space = ' ';
        memmove(space + 1, space + 2, strlen(space + 2) + 1);
    }
}

/* Returns false at the end of the file, and after an error. */
static bool read_line(Reader *reader)
{
    const char *start = startswith(reader->rest, BYTE_ORDER_MARK) ?: reader->rest;
    size_t length = strcspn(start, "\r\n");

    if (!*start || reader->loader->error)
        return false;
    reader->place.line++;
    reader->rest = startswith(start + length, "\r\n") ?: start + length + (start[length] != '\0');
    if (length > LINE_BYTES_MAX) {
        loader_fail(reader->loader, reader->place, NULL,
                    "the line is longer than 64 KiB; give a list on several lines");
        return false;
    }
    free(reader->line);
    reader->line = xstrndup(start, length);

    /* Inside quotes or a prefix it may be meant. */
    if (!strpbrk(reader->line, "\"'") && !strcasestr(reader->line, "prefix"))
        replace_no_break_spaces(reader->line);
    for (char *end = strchr(reader->line, '\0'); end > reader->line && strchr(SPACES, end[-1]);)
        *--end = '\0';
    return true;
}

/* Gives inih the next line up to its "]" or "=". It gets no indentation, which would continue the line before. */
static char *next_line(char *out, int capacity, void *context)
{
    Reader *reader = context;

    if (!read_line(reader))
        return NULL;

    const char *text = reader->line + strspn(reader->line, SPACES);
    const char *end = text + strcspn(text, *text == '[' ? "]" : "=:");
    snprintf(out, (size_t)capacity, "%.*s%.1s", MIN((int)(end - text), capacity - 4), text, end);
    reader->value = *end ? end + 1 + strspn(end + 1, SPACES) : end;

    /* inih does not report a heading, so two alike would run together. */
    if (*text == '[') {
        if (end_section(reader) < 0)
            return NULL;
        reader->section = reader->place;
    }
    return out;
}

/* Drops a comment and quotes. Returns NULL if they do not match. */
static char *bare_value(const char *text)
{
    if (*text == '"' || *text == '\'') {
        const char *close = strchr(text + 1, *text);

        if (!close || !strchr("#;", close[1 + strspn(close + 1, " \t")]))
            return NULL;
        return xstrndup(text + 1, (size_t)(close - text - 1));
    }

    size_t length = 0;
    while (text[length] && !(strchr("#;", text[length]) && (length == 0 || isblank((unsigned char)text[length - 1]))))
        length++;
    return xstrndup(text, length);
}

static int begin_rule(Reader *reader, const char *heading)
{
    Settings *settings = reader->loader->settings;
    const char *name = startswith_no_case(heading + strspn(heading, " \t"), "rule");

    if (!name || !isblank((unsigned char)*name))
        return loader_fail(reader->loader, reader->section, NULL,
                           "unknown section [%s]; write [rule NAME], or put general settings above every section",
                           heading);
    name += strspn(name, " \t");

    size_t length = strspn(name, HOST_NAME_CHARACTERS " /");
    if (length == 0 || name[length])
        return loader_fail(reader->loader, reader->section, NULL,
                           "[%s]: the name labels metrics; make it of ASCII letters, digits, spaces and -_./", heading);
    while (name[length - 1] == ' ')
        length--;
    ARRAY_APPEND(&settings->rules, ((Rule){.name = xstrndup(name, length)}));
    reader->rule = &settings->rules.items[settings->rules.count - 1];
    return 0;
}

static int set_prefix(Reader *reader, const char *text)
{
    Loader *loader = reader->loader;
    Rule *rule = reader->rule;

    if (!rule)
        return loader_fail(loader, reader->place, "prefix", "this belongs to a rule; put a line [rule NAME] above it");
    if (rule->prefix)
        return loader_fail(loader, reader->place, "prefix", "[rule %s] has one already; write a rule for each prefix",
                           rule->name);
    if (loader_read(loader, reader->place, "prefix", &kind_prefix, text, &rule->prefix) < 0)
        return -EINVAL;
    for (const Rule *other = loader->settings->rules.items; other < rule; other++)
        if (streq(other->prefix, rule->prefix))
            return loader_fail(loader, reader->place, "prefix", "[rule %s] has the same one; merge the two rules",
                               other->name);
    return 0;
}

static int set_in_rule(Reader *reader, const Setting *setting, const char *text)
{
    static_assert(SETTING_COUNT <= 64, "Rule.given has a bit for each setting");
    uint64_t bit = (uint64_t)1 << (setting - setting_table);
    Rule *rule = reader->rule;

    if (!setting->in_policy)
        return loader_fail(reader->loader, reader->place, setting->field,
                           "a rule cannot change this; move the line above the first [rule]");
    if (rule->given & bit)
        return loader_fail(reader->loader, reader->place, setting->field, "[rule %s] sets this twice; keep one line",
                           rule->name);
    rule->given |= bit;
    return loader_read(reader->loader, reader->place, setting->field, setting->kind, text,
                       (char *)&rule->policy + setting->offset);
}

static int read_entry(Reader *reader, const char *heading, const char *key)
{
    Loader *loader = reader->loader;
    const char *name = key + strspn(key, "-");
    const Setting *setting = setting_find(name);
    _cleanup_free_ char *text = bare_value(reader->value);

    if (reader->section.line > 0 && !reader->rule && begin_rule(reader, heading) < 0)
        return -EINVAL;
    if (!setting && !strcaseeq(name, "prefix"))
        return loader_fail(loader, reader->place, NULL, "unknown setting \"%.60s\"; did you mean %s?", key,
                           setting_name(setting_guess(name, "prefix").best).text);
    if (!text)
        return loader_fail(loader, reader->place, setting ? setting->field : "prefix",
                           "the quotes do not enclose the value; put one pair around all of it, or none");
    if (!setting)
        return set_prefix(reader, text);
    if (reader->rule)
        return set_in_rule(reader, setting, text);

    Place previous = loader->places[setting - setting_table];
    if (previous.source == SOURCE_FILE && !setting->kind->separators)
        return loader_fail(loader, reader->place, setting->field, "line %u sets this too; keep one", previous.line);
    return loader_set(loader, reader->place, setting, text);
}

static int on_entry(void *context, const char *heading, const char *key, const char *value)
{
    return read_entry(context, heading, key) == 0;
}

int loader_read_file(Loader *loader)
{
    _cleanup_(buffer_clear) Buffer text = {0};
    _cleanup_free_ char *path = xstrdup(loader->file);

    if (read_text(loader, &text) < 0)
        return -EINVAL;
    loader->file_directory = realpath(dirname(path), NULL);

    Reader reader = {.loader = loader, .rest = text.data ?: "", .place.source = SOURCE_FILE};
    int failed_line = ini_parse_stream(next_line, &reader, on_entry, &reader);
    free(reader.line);

    /* inih goes on after a line that it cannot split, so an error of ours may come from a later one. */
    if (failed_line > 0 && (!loader->error || (unsigned)failed_line < reader.place.line)) {
        free(TAKE_PTR(loader->error));
        reader.place.line = (unsigned)failed_line;
        return loader_fail(loader, reader.place, NULL, "expected NAME = VALUE, [rule NAME], or a comment after #");
    }
    return loader->error ? -EINVAL : end_section(&reader);
}
