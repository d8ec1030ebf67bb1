#include "daemon/service/upload/parallel/journal.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checksum.h"
#include "base/file.h"
#include "base/log.h"

#define FORMAT 1
#define UNFINISHED "unfinished"
#define PART_MAX (5 * GIB)

typedef struct PartHeader {
    uint32_t number, crc;
    uint64_t size;
} PartHeader;

DEFINE_CLEANUP(FILE *, fclose)

/* Lets go of the upload's lock until the scope ends. Meanwhile workers leave its parts and its plan alone, because it
 * is starting, continuing, parked or over. */
#define UNLOCK_SCOPE(upload) _cleanup_(pthread_mutex_lockp) __attribute__((unused)) Lock *released = release(upload)

DEFINE_CLEANUP(Lock *, pthread_mutex_lock)

static Lock *release(ParallelUpload *upload)
{
    upload_assert_owned(upload);
    pthread_mutex_unlock(&upload->session->lock);
    return &upload->session->lock;
}

static char *path_of(const ParallelUpload *upload)
{
    return xasprintf("%s/%s", upload->uploader->directory, upload->id);
}

static int lock_directory(ParallelUpload *upload)
{
    _cleanup_free_ char *path = path_of(upload);

    upload->journal.directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return upload->journal.directory < 0 || flock(upload->journal.directory, LOCK_EX | LOCK_NB) < 0 ? -errno : 0;
}

static FILE *open_file(const ParallelUpload *upload, const char *name, bool for_writing)
{
    int fd = openat(upload->journal.directory, name,
                    (for_writing ? O_WRONLY | O_CREAT | O_TRUNC : O_RDONLY) | O_CLOEXEC, 0600);
    FILE *file = fd < 0 ? NULL : fdopen(fd, for_writing ? "w" : "r");

    if (!file)
        closep(&fd);
    return file;
}

static void write_part(FILE *file, const StagedPart *part)
{
    fwrite(&(PartHeader){part->number, part->crc, part->size}, sizeof(PartHeader), 1, file);
    for (uint64_t offset = 0; offset < part->size; offset += SCRATCH_BYTES)
        fwrite(part->scratches[offset / SCRATCH_BYTES].data, MIN(SCRATCH_BYTES, part->size - offset), 1, file);
}

/* Writes the JSON and the unsent parts, whole or not at all. */
static int write_file(const ParallelUpload *upload, const char *name, const json_t *json)
{
    _cleanup_(fclosep) FILE *file = json ? open_file(upload, UNFINISHED, true) : NULL;
    const StagedPart *part;

    if (!file)
        return json ? -errno : -EILSEQ;
    json_dumpf(json, file, JSON_COMPACT);
    fputc('\n', file);
    TAILQ_FOREACH (part, &upload->parts.full, link)
        write_part(file, part);
    if (upload->parts.filling)
        write_part(file, upload->parts.filling);

    if (fflush(file) == 0 && !ferror(file) && fsync(fileno(file)) == 0 &&
        renameat(upload->journal.directory, UNFINISHED, upload->journal.directory, name) == 0 &&
        fsync(upload->journal.directory) == 0)
        return 0;

    int error = errno ?: EIO;
    unlinkat(upload->journal.directory, UNFINISHED, 0);
    return -error;
}

static json_t *read_json(FILE *file)
{
    _cleanup_free_ char *line = NULL;
    size_t capacity = 0;
    ssize_t length = file ? getline(&line, &capacity, file) : -1;

    return length > 0 ? json_parse_object(line, (size_t)length) : NULL;
}

static int write_staged(const ParallelUpload *upload)
{
    const EarlierObjects *earlier = &upload->earlier;
    json_t *generations = json_array();

    for (size_t i = 0; i < earlier->count; i++)
        json_array_append_new(generations, json_integer((json_int_t)earlier->generations[i]));

    json_auto_t *json =
        json_pack("{si ss ss ss? ss ss? s{so sI sI}}", "format", FORMAT, "upstream",
                  upload->uploader->service->settings->upstream, "key", upload->plan.key, "project",
                  upload->plan.project, "multipart_id", upload->multipart_id, "session", upload->session->id, "earlier",
                  "generations", generations, "size", (json_int_t)earlier->size, "crc32c", (json_int_t)earlier->crc);
    return write_file(upload, "staged", json);
}

int journal_create(ParallelUpload *upload)
{
    if (!upload->uploader->directory)
        return -ENOENT;

    UNLOCK_SCOPE(upload);
    _cleanup_free_ char *path = path_of(upload);
    int r = make_directories(path);
    if (r == 0)
        r = lock_directory(upload);
    return r < 0 ? r : write_staged(upload);
}

int journal_update(ParallelUpload *upload)
{
    UNLOCK_SCOPE(upload);

    return write_staged(upload);
}

int journal_park(ParallelUpload *upload)
{
    size_t count = upload->parts.filling ? 1 : 0;
    bool is_complete = upload->stage != STAGE_RECEIVING && upload->stage != STAGE_COMPLETING;
    const StagedPart *part;

    TAILQ_FOREACH (part, &upload->parts.full, link)
        count++;

    json_auto_t *json =
        json_pack("{so sO sI sI sI sI sb sb sb sI sI}", "plan", plan_to_json(&upload->plan), "etags", upload->etags,
                  "part_size", (json_int_t)upload->parts.size, "size", (json_int_t)upload->session->size, "crc32c",
                  (json_int_t)upload->crc, "parts", (json_int_t)count, "is_sealed", upload->is_sealed, "is_complete",
                  is_complete, "is_in_doubt", upload->session->is_in_doubt, "old_generation",
                  (json_int_t)upload->old_generation, "staged_generation", (json_int_t)upload->staged_generation);
    upload->journal.is_parked = true;
    upload->journal.parked_count = count;

    UNLOCK_SCOPE(upload);
    return write_file(upload, "parked", json);
}

int journal_read_part(ParallelUpload *upload, StagedPart *part)
{
    UNLOCK_SCOPE(upload);
    PartHeader header;

    if (!upload->journal.parked_parts) {
        upload->journal.parked_parts = open_file(upload, "parked", false);
        json_decref(read_json(upload->journal.parked_parts));
    }
    if (!upload->journal.parked_parts || fread(&header, sizeof(header), 1, upload->journal.parked_parts) != 1 ||
        header.size > upload->parts.size || header.number == 0 || header.number > json_array_size(upload->etags))
        return -EBADMSG;

    for (part->number = header.number; part->size < header.size;) {
        uint8_t *data = part->scratches[part->size / SCRATCH_BYTES].data;
        size_t count = MIN(SCRATCH_BYTES, header.size - part->size);

        if (fread(data, count, 1, upload->journal.parked_parts) != 1)
            return -EBADMSG;
        part->crc = crc32c(part->crc, data, count);
        part->size += count;
    }

    /* Only the last may be short. */
    bool is_last = ++upload->journal.unparked_count == upload->journal.parked_count;
    return part->crc == header.crc && (is_last || part->size == upload->parts.size) ? 0 : -EBADMSG;
}

void journal_stop_reading(ParallelUpload *upload)
{
    if (upload->journal.parked_parts)
        fclose(TAKE_PTR(upload->journal.parked_parts));
    upload->journal.unparked_count = 0;
}

void journal_forget_parked(ParallelUpload *upload)
{
    journal_stop_reading(upload);
    if (upload->journal.is_parked) {
        UNLOCK_SCOPE(upload);
        unlinkat(upload->journal.directory, "parked", 0);
    }
    upload->journal.is_parked = false;
    upload->journal.parked_count = 0;
}

static void remove_files(const ParallelUpload *upload)
{
    _cleanup_free_ char *path = path_of(upload);

    unlinkat(upload->journal.directory, UNFINISHED, 0);
    unlinkat(upload->journal.directory, "parked", 0);
    unlinkat(upload->journal.directory, "staged", 0);
    rmdir(path);
}

void journal_close(ParallelUpload *upload, bool removes)
{
    if (upload->journal.directory < 0)
        return;

    UNLOCK_SCOPE(upload);
    if (removes)
        remove_files(upload);
    close(upload->journal.directory);
    upload->journal.directory = -1;
}

static bool load_session(ParallelUpload *upload)
{
    _cleanup_(fclosep) FILE *file = open_file(upload, "parked", false);
    json_auto_t *json = read_json(file);
    json_t *plan, *etags;
    json_int_t part_size, size, crc, count, old_generation, staged_generation;
    int is_sealed, is_complete, is_in_doubt;
    struct stat status;

    if (json_unpack(json, "{so so sI sI sI sI sb sb sb sI sI}", "plan", &plan, "etags", &etags, "part_size", &part_size,
                    "size", &size, "crc32c", &crc, "parts", &count, "is_sealed", &is_sealed, "is_complete",
                    &is_complete, "is_in_doubt", &is_in_doubt, "old_generation", &old_generation, "staged_generation",
                    &staged_generation) < 0 ||
        (uint64_t)part_size < PART_MIN || (uint64_t)part_size > PART_MAX || part_size % SCRATCH_BYTES != 0 ||
        json_array_size(etags) > UPLOAD_PARTS_MAX || (uint64_t)count > json_array_size(etags) ||
        (is_complete && count > 0) || fstat(fileno(file), &status) < 0 || !plan_from_json(plan, &upload->plan))
        return false;

    json_array_extend(upload->etags, etags);
    upload->parts.size = (uint64_t)part_size;
    upload->session->size = (uint64_t)size;
    upload->crc = (uint32_t)crc;
    upload->is_sealed = is_sealed;
    upload->session->is_in_doubt = is_in_doubt;
    upload->may_be_completing = upload_has_filled_object(upload) && count == 0 && staged_generation == 0;
    upload->old_generation = (uint64_t)old_generation;
    upload->staged_generation = (uint64_t)staged_generation;
    upload->stage = is_complete ? STAGE_CHECKING : STAGE_RECEIVING;
    upload->journal.is_parked = true;
    upload->journal.parked_count = (size_t)count;
    upload->idle_before = (nsec_t)MAX(time(NULL) - status.st_mtime, 0) * SECOND;
    return true;
}

/* A record of the first release has none. */
static bool load_earlier(json_t *json, EarlierObjects *earlier)
{
    json_t *generations = NULL;
    json_int_t size = 0, crc = 0;

    if (json && json_unpack(json, "{so sI sI}", "generations", &generations, "size", &size, "crc32c", &crc) < 0)
        return false;
    if (json_array_size(generations) > ELEMENTSOF(earlier->generations))
        return false;
    *earlier = (EarlierObjects){.count = json_array_size(generations), .size = (uint64_t)size, .crc = (uint32_t)crc};
    for (size_t i = 0; i < earlier->count; i++)
        earlier->generations[i] = (uint64_t)json_integer_value(json_array_get(generations, i));
    return true;
}

static bool load_staged(ParallelUpload *upload)
{
    _cleanup_(fclosep) FILE *file = open_file(upload, "staged", false);
    bool is_missing = !file && errno == ENOENT;
    json_auto_t *json = read_json(file);
    const char *upstream, *key, *multipart_id, *project = json_member_text(json, "project");
    int format;

    if (is_missing) {
        remove_files(upload);
        return false;
    }
    if (json_unpack(json, "{si ss ss ss}", "format", &format, "upstream", &upstream, "key", &key, "multipart_id",
                    &multipart_id) < 0 ||
        format != FORMAT || !strchr(key, '/') || !load_earlier(json_object_get(json, "earlier"), &upload->earlier)) {
        log_warning_limited("%s holds an upload that cannot be read: leaving it", upload->uploader->directory);
        return false;
    }

    _cleanup_free_ char *bucket = xstrndup(key, strcspn(key, "/"));
    upload->plan.key = xstrdup(key);
    upload->plan.project = project ? xstrdup(project) : NULL;
    upload->multipart_id = xstrdup(multipart_id);
    if (!bucket_name_is_valid(bucket) || !streq(upstream, upload->uploader->service->settings->upstream))
        return false;
    upload->session = session_open(upload->uploader->service->upload_sessions, key,
                                   json_member_text(json, "session") ?: upload->id, false);
    upload->session->parallel = upload;
    return true;
}

bool journal_load(ParallelUpload *upload)
{
    /* Another daemon may share the directory, and holds its own uploads locked. */
    if (lock_directory(upload) < 0 || !load_staged(upload))
        return false;
    if (!load_session(upload))
        upload->may_be_completing = true;
    return true;
}
