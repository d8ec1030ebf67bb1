#include "daemon/service/upload/parallel/parts.h"

#include "base/checksum.h"

#define PARTS_HELD_MAX 32

static size_t scratches_per_part(const Parts *parts)
{
    return parts->size / SCRATCH_BYTES;
}

static size_t fair_share(const Parts *parts)
{
    return CLAMP(parts->reservations->limit / MAX(parts->reservations->used, 1), 1, PARTS_HELD_MAX);
}

static StagedPart *part_new(Parts *parts)
{
    StagedPart *part = xcalloc(1, sizeof(StagedPart) + scratches_per_part(parts) * sizeof(Scratch));

    part->pieces = xcalloc(scratches_per_part(parts), sizeof(Slice));
    parts->held++;
    return part;
}

static void part_free(Parts *parts, StagedPart *part)
{
    sending_cancel(part->sending);
    buffered_request_clear(&part->call);
    while (part->scratch_count > 0)
        scratch_give(parts->cache, &part->scratches[--part->scratch_count]);
    parts->held--;
    free(part->pieces);
    free(part);
}

static bool part_get_memory(Parts *parts, StagedPart *part)
{
    for (; part->scratch_count < scratches_per_part(parts); part->scratch_count++)
        if (!scratch_take(parts->cache, &part->scratches[part->scratch_count]))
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

bool parts_admit(Parts *parts)
{
    if (!parts->is_admitted) {
        if (!budget_take(parts->reservations, scratches_per_part(parts)))
            return false;
        parts->is_admitted = true;

        StagedPart *part = part_new(parts);
        TAILQ_INSERT_HEAD(&parts->spare, part, link);
    }
    return TAILQ_EMPTY(&parts->spare) || part_get_memory(parts, TAILQ_FIRST(&parts->spare));
}

StagedPart *parts_obtain(Parts *parts)
{
    StagedPart *part = pop(&parts->spare);

    if (part || parts->held >= fair_share(parts))
        return part;
    part = part_new(parts);
    if (part_get_memory(parts, part))
        return part;
    part_free(parts, part);
    return NULL;
}

void parts_recycle(Parts *parts, StagedPart *part)
{
    if (parts->held > fair_share(parts)) {
        part_free(parts, part);
        return;
    }
    buffered_request_clear(&part->call);
    part->size = part->crc = part->damaged_tries = 0;
    TAILQ_INSERT_HEAD(&parts->spare, part, link);
}

void parts_trim(Parts *parts)
{
    for (StagedPart *part; parts->held > 1 && (part = pop(&parts->spare));)
        part_free(parts, part);
}

void parts_enlarge(Parts *parts, uint64_t size)
{
    Parts larger = {.cache = parts->cache, .reservations = parts->reservations, .size = size};

    TAILQ_INIT(&larger.full);
    TAILQ_INIT(&larger.spare);
    if (size > parts->size && parts_admit(&larger)) {
        StagedPart *part = pop(&larger.spare);

        parts_release(parts);
        parts->size = size;
        parts->is_admitted = true;
        parts->held = 1;
        TAILQ_INSERT_HEAD(&parts->spare, part, link);
    } else {
        parts_release(&larger);
    }
}

void parts_release(Parts *parts)
{
    for (StagedPart *part; (part = TAKE_PTR(parts->filling) ?: pop(&parts->full) ?: pop(&parts->spare));)
        part_free(parts, part);
    if (parts->is_admitted)
        budget_give(parts->reservations, scratches_per_part(parts));
    parts->is_admitted = false;
}

size_t part_append(StagedPart *part, const void *data, size_t size)
{
    size_t offset = part->size % SCRATCH_BYTES, count = MIN(size, SCRATCH_BYTES - offset);

    memcpy(part->scratches[part->size / SCRATCH_BYTES].data + offset, data, count);
    part->crc = crc32c(part->crc, data, count);
    part->size += count;
    return count;
}
