#include "protocol/grpc/methods.h"

#include "protocol/text.h"
#include "protocol/url.h"

// clang-format off
static const RpcMethod storage_methods[] = {
    {"ReadObject",     RPC_READ,      .only_reads = true, {{EFFECT_NONE, {1}, {2}}}},
    {"BidiReadObject", RPC_BIDI_READ, .only_reads = true, {{EFFECT_NONE, {1, 1}, {1, 2}}}},
    {"GetObject",      RPC_STAT,      .only_reads = true, {{EFFECT_NONE, {1}, {2}}}},
    {"ListObjects",    RPC_LIST,      .only_reads = true, {{EFFECT_NONE, .resource = {1}}}},

    {"WriteObject",          RPC_UPLOAD, .targets = {{EFFECT_CHANGES_OBJECT, {2, 1, 2}, {2, 1, 1}}}, .key_field = 8},
    {"BidiWriteObject",      RPC_UPLOAD, .targets = {{EFFECT_CHANGES_OBJECT, {2, 1, 2}, {2, 1, 1}},
                                                     {EFFECT_CHANGES_OBJECT, {11, 1}, {11, 2}}}, .key_field = 10},
    {"StartResumableWrite",  RPC_START_UPLOAD, .targets = {{EFFECT_NONE, {1, 1, 2}, {1, 1, 1}}}, .key_field = 3},
    {"QueryWriteStatus",     .kind = RPC_QUERY_UPLOAD},
    {"CancelResumableWrite", .kind = RPC_CANCEL_UPLOAD},

    {"DeleteObject",               .targets = {{EFFECT_REMOVES_OBJECT, {1}, {2}}}},
    {"RestoreObject",              .targets = {{EFFECT_CHANGES_OBJECT, {1}, {2}}}},
    {"UpdateObject ComposeObject", .targets = {{EFFECT_CHANGES_OBJECT, {1, 2}, {1, 1}}}},
    {"MoveObject",                 .targets = {{EFFECT_REMOVES_OBJECT, {1}, {2}}, {EFFECT_CHANGES_OBJECT, {1}, {3}}}},
    {"RewriteObject", RPC_REWRITE, .targets = {{EFFECT_CHANGES_OBJECT, {25}, {24}}, {EFFECT_NONE, {2}, {3}}}},

    {"GetBucket GetIamPolicy TestIamPermissions", .only_reads = true, {{EFFECT_NONE, .resource = {1}}}},
    {"DeleteBucket SetIamPolicy", .targets = {{EFFECT_CHANGES_BUCKET, .resource = {1}}}},
    {"UpdateBucket",              .targets = {{EFFECT_CHANGES_BUCKET, .resource = {1, 1}}}},
    {"LockBucketRetentionPolicy", .targets = {{EFFECT_NONE, .resource = {1}}}},
    {"ListBuckets",               .only_reads = true},
    {"CreateBucket",              .only_reads = false},
    {0},
};

static const RpcMethod control_methods[] = {
    {"GetStorageLayout ListFolders ListManagedFolders GetAnywhereCache ListAnywhereCaches GetRapidCache "
     "ListRapidCaches GetIamPolicy TestIamPermissions", .only_reads = true, {{EFFECT_NONE, .resource = {1}}}},
    {"GetFolder GetManagedFolder", .only_reads = true, {{EFFECT_NONE, .resource = {6}}}},
    {"ViewObjectFullContext",      .only_reads = true, {{EFFECT_NONE, .resource = {5}}}},

    {"CreateFolder CreateManagedFolder", .targets = {{EFFECT_CHANGES_FOLDER, {1}, {3}}}},
    {"DeleteFolder",                     .targets = {{EFFECT_CHANGES_FOLDER, .resource = {6}}}},
    {"DeleteManagedFolder",              .targets = {{EFFECT_CHANGES_FOLDER, .resource = {7}}}},
    {"UpdateManagedFolder",              .targets = {{EFFECT_CHANGES_FOLDER, .resource = {1, 1}}}},
    {"SetIamPolicy",                     .targets = {{EFFECT_CHANGES_FOLDER, .resource = {1}}}},
    {"DeleteFolderRecursive", RPC_OPERATION, .targets = {{EFFECT_CHANGES_FOLDER, .resource = {1}}}},
    {"RenameFolder",          RPC_OPERATION, .targets = {{EFFECT_CHANGES_FOLDER, .resource = {7}},
                                                         {EFFECT_CHANGES_FOLDER, {7}, {8}}}},

    {"CreateAnywhereCache DisableAnywhereCache PauseAnywhereCache ResumeAnywhereCache CreateRapidCache "
     "DisableRapidCache",                    .targets = {{EFFECT_NONE, .resource = {1}}}},
    {"UpdateAnywhereCache UpdateRapidCache", .targets = {{EFFECT_NONE, .resource = {1, 1}}}},
    {0},
};

static const RpcMethod operation_methods[] = {
    {"GetOperation ListOperations WaitOperation", .only_reads = true, {{EFFECT_NONE, .resource = {1}}}},
    {"CancelOperation DeleteOperation", .targets = {{EFFECT_NONE, .resource = {1}}}},
    {0},
};
// clang-format on

const RpcMethod *rpc_method_find(const char *path, const char **ret_name)
{
    static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    const RpcMethod *method;
    const char *name;

    if ((name = startswith(path, "/google.storage.v2.Storage/")))
        method = storage_methods;
    else if ((name = startswith(path, "/google.storage.control.v2.StorageControl/")))
        method = control_methods;
    else if ((name = startswith(path, "/google.longrunning.Operations/")))
        method = operation_methods;
    else
        return NULL;
    if (!*name || name[strspn(name, letters)])
        return NULL;

    while (method->names && !is_one_of(name, method->names))
        method++;
    *ret_name = name;
    return method;
}

/* Returns the legal bucket in "projects/P/buckets/B", or NULL, and what follows it. */
static char *find_bucket(const char *resource, const char **ret_rest)
{
    const char *project = startswith(resource, "projects/");
    const char *start = project ? startswith(strchrnul(project, '/'), "/buckets/") : NULL;

    if (!start)
        return NULL;
    *ret_rest = strchrnul(start, '/');

    _cleanup_free_ char *bucket = xstrndup(start, (size_t)(*ret_rest - start));
    return bucket_name_is_valid(bucket) ? TAKE_PTR(bucket) : NULL;
}

char *rpc_make_key(const char *bucket_resource, const char *name)
{
    const char *bucket = startswith(bucket_resource ?: "", "projects/_/buckets/");

    if (!bucket || !name || !bucket_name_is_valid(bucket) || !object_name_is_valid(name))
        return NULL;
    return xasprintf("%s/%s", bucket, name);
}

static void add_change(Changes *changes, Change change)
{
    changes->items = xrealloc(changes->items, (changes->count + 1) * sizeof(Change));
    changes->items[changes->count++] = change;
}

/* Takes over the bucket. */
static void add_bucket(Changes *changes, char *bucket)
{
    changes->buckets = xrealloc(changes->buckets, (changes->bucket_count + 1) * sizeof(char *));
    changes->buckets[changes->bucket_count++] = bucket;
}

/* A NULL folder is the whole bucket, and so is one whose name GCS may read in its own way. */
static void change_folder(Changes *changes, const char *bucket, const char *folder, bool outlasts_reply)
{
    if (!folder || !object_name_is_valid(folder))
        folder = "";

    const char *slash = *folder && folder[strlen(folder) - 1] != '/' ? "/" : "";
    add_change(changes, (Change){xasprintf("%s/%s%s", bucket, folder, slash), true, outlasts_reply, false});
}

static void add_target(const RpcMethod *method, const RpcTarget *target, Slice message, RpcSubject *subject)
{
    _cleanup_free_ char *resource = wire_find_text(message, target->resource);
    _cleanup_free_ char *name = wire_find_text(message, target->name);
    Changes *changes = &subject->changes;
    const char *rest;

    if (!resource && !name)
        return;

    char *bucket = find_bucket(resource ?: "", &rest);
    if (!bucket) {
        changes->has_unclear_bucket = true;
        return;
    }
    add_bucket(changes, bucket);

    if (target->effect == EFFECT_CHANGES_FOLDER) {
        const char *folder = startswith(rest, "/folders/") ?: startswith(rest, "/managedFolders/");

        change_folder(changes, bucket, target->name[0] ? name : folder, method->kind == RPC_OPERATION);
        return;
    }

    _cleanup_free_ char *key = rpc_make_key(resource, name);
    if (target->effect != EFFECT_NONE && key)
        add_change(changes, (Change){xstrdup(key), .removes = target->effect == EFFECT_REMOVES_OBJECT});
    else if (target->effect != EFFECT_NONE)
        change_folder(changes, bucket, NULL, false);
    if (!subject->key)
        subject->key = TAKE_PTR(key);
}

static void describe_upload(const RpcMethod *method, Slice message, RpcSubject *subject)
{
    _cleanup_free_ char *key_params = wire_find_text(message, (FieldPath){method->key_field});

    subject->has_encryption_key = key_params;
    if (method->kind != RPC_START_UPLOAD)
        subject->upload_id = wire_find_text(message, (FieldPath){UPLOAD_ID_FIELD});
    if (method->kind == RPC_UPLOAD) {
        _cleanup_free_ char *append_spec = wire_find_text(message, (FieldPath){11});

        subject->write_offset = wire_find_number(message, (FieldPath){UPLOAD_OFFSET_FIELD});
        subject->is_append = append_spec || wire_find_number(message, (FieldPath){2, 9});
    }
}

static bool deletes_its_sources(const RpcMethod *method, Slice message)
{
    return method->names && is_one_of("ComposeObject", method->names) && wire_find_number(message, (FieldPath){11});
}

void rpc_subject_find(const RpcMethod *method, Slice message, RpcSubject *subject)
{
    Changes *changes = &subject->changes;

    rpc_subject_clear(subject);
    changes->only_reads = method->only_reads;
    for (size_t i = 0; i < ELEMENTSOF(method->targets); i++)
        add_target(method, &method->targets[i], message, subject);
    if (changes->bucket_count > 0 && deletes_its_sources(method, message))
        change_folder(changes, changes->buckets[0], NULL, false);
    if (method->kind >= RPC_START_UPLOAD && method->kind <= RPC_CANCEL_UPLOAD)
        describe_upload(method, message, subject);
    changes->has_call_on_no_bucket = changes->bucket_count == 0 || subject->upload_id;
}

void rpc_subject_clear(RpcSubject *subject)
{
    changes_clear(&subject->changes);
    free(subject->key);
    free(subject->upload_id);
    *subject = (RpcSubject){0};
}

static bool has_change(const Changes *changes, const Change *change)
{
    for (size_t i = 0; i < changes->count; i++)
        if (streq(changes->items[i].key, change->key) && changes->items[i].is_prefix == change->is_prefix)
            return true;
    return false;
}

static bool has_bucket(const Changes *changes, const char *bucket)
{
    for (size_t i = 0; i < changes->bucket_count; i++)
        if (streq(changes->buckets[i], bucket))
            return true;
    return false;
}

bool rpc_subject_covers(const RpcSubject *first, const RpcSubject *later)
{
    for (size_t i = 0; i < later->changes.count; i++)
        if (!has_change(&first->changes, &later->changes.items[i]))
            return false;
    for (size_t i = 0; i < later->changes.bucket_count; i++)
        if (!has_bucket(&first->changes, later->changes.buckets[i]))
            return false;
    return (!later->changes.has_unclear_bucket || first->changes.has_unclear_bucket) &&
           (!later->upload_id || streq(later->upload_id, first->upload_id ?: ""));
}

void rpc_subject_set_written(RpcSubject *subject, const char *key)
{
    add_bucket(&subject->changes, xstrndup(key, strcspn(key, "/")));
    add_change(&subject->changes, (Change){.key = xstrdup(key)});
    subject->changes.has_call_on_no_bucket = false;
    subject->key = subject->key ?: xstrdup(key);
}

void rpc_subject_guess_bucket(RpcSubject *subject, const char *request_params)
{
    const char *value = strstr(request_params ?: "", "bucket="), *rest;

    if (!value)
        return;
    value += strlen("bucket=");

    _cleanup_free_ char *resource = xstrndup(value, strcspn(value, "&"));
    url_decode(resource, strlen(resource), true, resource, NULL);

    _cleanup_free_ char *bucket = find_bucket(resource, &rest);
    if (bucket)
        change_folder(&subject->changes, bucket, NULL, false);
}
