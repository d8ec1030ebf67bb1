#include "protocol/fields.h"

#include <ctype.h>
#include <jansson.h>

#include "protocol/text.h"

#define FIELDS_LENGTH_MAX 2048
#define DEPTH_MAX 2

typedef struct Path {
    size_t depth;
    struct {
        const char *text;
        size_t length;
    } steps[DEPTH_MAX];
} Path;

/* Returns false to end the walk. */
typedef bool (*PathVisitor)(const Path *path, void *context);

/* Visits each path of a list such as "a/b,c(d,e)". Returns where the list ends, or NULL. */
static const char *walk(const char *cursor, Path parent, PathVisitor visit, void *context)
{
    for (;; cursor++) {
        Path path = parent;

        for (;; cursor++) {
            size_t length = *cursor == '*';

            while (*cursor != '*' &&
                   (isalnum((unsigned char)cursor[length]) || cursor[length] == '_' || cursor[length] == '-'))
                length++;
            if (length == 0 || path.depth == DEPTH_MAX)
                return NULL;
            path.steps[path.depth].text = cursor;
            path.steps[path.depth++].length = length;
            cursor += length;
            if (*cursor != '/')
                break;
        }

        if (*cursor == '(') {
            cursor = walk(cursor + 1, path, visit, context);
            if (!cursor || *cursor++ != ')')
                return NULL;
        } else if (!visit(&path, context)) {
            return NULL;
        }
        if (*cursor != ',')
            return cursor;
    }
}

static bool step_is(const Path *path, size_t step, const char *words)
{
    return span_is_one_of(path->steps[step].text, path->steps[step].length, words);
}

static bool is_known(const Path *path, void *context)
{
    if (path->depth == 1)
        return step_is(path, 0,
                       "* acl bucket cacheControl componentCount contentDisposition contentEncoding contentLanguage "
                       "contentType contexts crc32c customTime customerEncryption etag eventBasedHold generation "
                       "hardDeleteTime id kind kmsKeyName md5Hash mediaLink metadata metageneration name owner "
                       "restoreToken retention retentionExpirationTime selfLink size softDeleteTime storageClass "
                       "temporaryHold timeCreated timeDeleted timeFinalized timeStorageClassUpdated updated");
    if (step_is(path, 0, "acl"))
        return step_is(
            path, 1, "* bucket domain email entity entityId etag generation id kind object projectTeam role selfLink");
    return step_is(path, 0, "metadata") || (step_is(path, 0, "owner") && step_is(path, 1, "* entity entityId")) ||
           (step_is(path, 0, "retention") && step_is(path, 1, "* mode retainUntilTime")) ||
           (step_is(path, 0, "customerEncryption") && step_is(path, 1, "* encryptionAlgorithm keySha256"));
}

bool fields_are_known(const char *fields)
{
    const char *end = strlen(fields) <= FIELDS_LENGTH_MAX ? walk(fields, (Path){0}, is_known, NULL) : NULL;

    return end && !*end;
}

/* Asks how much of one member the fields select. */
typedef struct Search {
    const char *keys[DEPTH_MAX];
    size_t depth;
    enum {
        SELECTS_NOTHING,
        SELECTS_PART,
        SELECTS_ALL
    } result;
} Search;

static bool match(const Path *path, void *context)
{
    Search *search = context;

    for (size_t i = 0; i < MIN(path->depth, search->depth); i++) {
        const char *text = path->steps[i].text;
        size_t length = path->steps[i].length;

        if (*text != '*' && (strlen(search->keys[i]) != length || memcmp(search->keys[i], text, length) != 0))
            return true;
    }
    search->result = path->depth <= search->depth ? SELECTS_ALL : SELECTS_PART;
    return search->result != SELECTS_ALL;
}

static json_t *select_members(const char *fields, json_t *value, Search parent)
{
    json_t *selected, *member;
    const char *key;
    size_t index;

    if (json_is_array(value)) {
        selected = json_array();
        json_array_foreach (value, index, member)
            json_array_append_new(selected, select_members(fields, member, parent));
        return selected;
    }

    selected = json_object();
    json_object_foreach (value, key, member) {
        Search search = parent;

        search.keys[search.depth++] = key;
        search.result = SELECTS_NOTHING;
        walk(fields, (Path){0}, match, &search);
        if (search.result == SELECTS_ALL) {
            json_object_set(selected, key, member);
        } else if (search.result == SELECTS_PART) {
            json_object_set_new(selected, key, select_members(fields, member, search));
        }
    }
    return selected;
}

json_t *fields_select(const char *fields, json_t *resource)
{
    return select_members(fields, resource, (Search){0});
}
