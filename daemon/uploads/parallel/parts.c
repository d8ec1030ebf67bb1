/* The memory of an upload's parts. One part is its own; it gets more, up to a fair share, as they are to be had. */
#include "base/checksum.h"
#include "daemon/uploads/parallel/internal.h"

#define PARTS_HELD_MAX 32

static size_t scratches_per_part(const ParallelUpload *upload)
{
    return upload->part_size / SCRATCH_BYTES;
}

static size_t fair_share(const ParallelUpload *upload)
{
    const Budget *reservations = &upload->uploader->reservations;

    return CLAMP(reservations->limit / MAX(reservations->used, 1), 1, PARTS_HELD_MAX);
}

static StagedPart *part_new(ParallelUpload *upload)
{
    StagedPart *part = xcalloc(1, sizeof(StagedPart) + scratches_per_part(upload) * sizeof(Scratch));

    part->upload = upload;
    part->pieces = xcalloc(scratches_per_part(upload), sizeof(Slice));
    upload->parts_held++;
    return part;
}

static void part_free(StagedPart *part)
{
    buffered_request_clear(&part->call);
    while (part->scratch_count > 0)
        scratch_give(part->upload->uploader->service->cache, &part->scratches[--part->scratch_count]);
    part->upload->parts_held--;
    free(part->pieces);
    free(part);
}

static bool part_get_memory(StagedPart *part)
{
    for (; part->scratch_count < scratches_per_part(part->upload); part->scratch_count++)
        if (!scratch_take(part->upload->uploader->service->cache, &part->scratches[part->scratch_count]))
            return false;
    return true;
}

static StagedPart *pop(PartList *list)
{
    StagedPart *part = TAILQ_FIRST(list);

    if (part)
        TAILQ_REMOVE(list, part, link);
    return part;
}

bool parts_admit(ParallelUpload *upload)
{
    if (!upload->is_admitted) {
        if (!budget_take(&upload->uploader->reservations, scratches_per_part(upload)))
            return false;
        upload->is_admitted = true;

        StagedPart *part = part_new(upload);
        TAILQ_INSERT_HEAD(&upload->spare, part, link);
    }
    return TAILQ_EMPTY(&upload->spare) || part_get_memory(TAILQ_FIRST(&upload->spare));
}

StagedPart *parts_obtain(ParallelUpload *upload)
{
    StagedPart *part = pop(&upload->spare);

    if (part || upload->parts_held >= fair_share(upload))
        return part;
    part = part_new(upload);
    if (part_get_memory(part))
        return part;
    part_free(part);
    return NULL;
}

void parts_recycle(ParallelUpload *upload, StagedPart *part)
{
    if (upload->parts_held > fair_share(upload)) {
        part_free(part);
        return;
    }
    buffered_request_clear(&part->call);
    part->size = part->crc = part->damaged_tries = 0;
    TAILQ_INSERT_HEAD(&upload->spare, part, link);
}

void parts_trim(ParallelUpload *upload)
{
    for (StagedPart *part; upload->parts_held > 1 && (part = pop(&upload->spare));)
        part_free(part);
}

void parts_release(ParallelUpload *upload)
{
    for (StagedPart *part; (part = TAKE_PTR(upload->filling) ?: pop(&upload->full) ?: pop(&upload->spare));)
        part_free(part);
    if (upload->is_admitted)
        budget_give(&upload->uploader->reservations, scratches_per_part(upload));
    upload->is_admitted = false;
}

/* Takes no more than fits the present scratch. */
size_t part_append(StagedPart *part, const void *data, size_t size)
{
    size_t offset = part->size % SCRATCH_BYTES, count = MIN(size, SCRATCH_BYTES - offset);

    memcpy(part->scratches[part->size / SCRATCH_BYTES].data + offset, data, count);
    part->crc = crc32c(part->crc, data, count);
    part->size += count;
    return count;
}
