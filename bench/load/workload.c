#include "bench/load/workload.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/checksum.h"
#include "bench/support/wire.h"

#define SAMPLE_SIZE ((size_t)16)
#define SUBSET_SEED UINT64_MAX

static uint64_t draw_below(uint64_t seed, uint64_t draw, uint64_t limit)
{
    return hash64(&draw, sizeof(draw), seed) % limit;
}

static void shuffle(uint64_t *pieces, uint64_t count, uint64_t seed)
{
    for (uint64_t last = 0; last < count; last++) {
        uint64_t place = draw_below(seed, last, last + 1), piece = pieces[last];
        pieces[last] = pieces[place];
        pieces[place] = piece;
    }
}

static void read_list(Workload *workload)
{
    FILE *file = fopen(workload->list_file, "re");
    uint64_t count = 0;

    if (!file)
        die("cannot open %s: %m", workload->list_file);
    for (char word[32]; fscanf(file, "%31s", word) == 1; count++) {
        workload->sequence = xrealloc(workload->sequence, (count + 1) * sizeof(uint64_t));
        workload->sequence[count] = number_argument(word);
    }
    fclose(file);
    workload->pieces = count;
    workload->order = ORDER_SEQUENTIAL;
}

void workload_prepare(Workload *workload)
{
    if (workload->piece_size == 0)
        workload->piece_size = workload->object_size;
    if (!workload->names || strlen(workload->names) >= NAME_LIMIT)
        die("--names is missing or too long");
    if (workload->objects == 0 || workload->readers == 0 || workload->object_size == 0)
        die("--objects, --object-size and --readers must be positive");
    if (workload->object_size % workload->piece_size != 0)
        die("--piece-size must divide --object-size");

    workload->pieces = workload->objects * (workload->object_size / workload->piece_size);
    if (workload->subset > (workload->order == ORDER_SHUFFLED ? workload->pieces : 0))
        die("--subset needs --order shuffled, and at least that many pieces");
    if (workload->take > workload->piece_size)
        die("--take must not exceed a piece");
    workload->cursors = xcalloc(workload->readers, sizeof(uint64_t));
    if (workload->list_file)
        read_list(workload);
    if (workload->order != ORDER_SHUFFLED)
        return;

    workload->sequence = xcalloc(workload->pieces, sizeof(uint64_t));
    for (uint64_t piece = 0; piece < workload->pieces; piece++)
        workload->sequence[piece] = piece;
    if (workload->subset > 0) {
        shuffle(workload->sequence, workload->pieces, SUBSET_SEED);
        workload->pieces = workload->subset;
    }
    shuffle(workload->sequence, workload->pieces, workload->seed);
}

void workload_clear(Workload *workload)
{
    free(workload->cursors);
    free(workload->sequence);
    free(workload->latencies);
}

static bool choose_piece(Workload *workload, uint64_t reader, uint64_t *ret)
{
    if (workload->order == ORDER_SCANS) {
        *ret = reader * workload->pieces / workload->readers + workload->cursors[reader]++;
        return *ret < (reader + 1) * workload->pieces / workload->readers;
    }

    uint64_t turn = workload->cursors[0]++;
    if (workload->order == ORDER_RANDOM) {
        *ret = draw_below(workload->seed, turn, workload->pieces);
        return true;
    }
    if (turn >= workload->pieces)
        return false;
    *ret = workload->sequence ? workload->sequence[turn] : turn;
    return true;
}

bool workload_next(Workload *workload, uint64_t reader, Piece *ret)
{
    uint64_t piece;
    if (!choose_piece(workload, reader, &piece))
        return false;

    uint64_t pieces_per_object = workload->object_size / workload->piece_size;
    ret->object = piece / pieces_per_object;
    ret->start = ret->offset = piece % pieces_per_object * workload->piece_size;
    ret->end = ret->offset + (workload->take ?: workload->piece_size);

    uint64_t digits = ret->object;
    for (size_t i = strlen(workload->names) + 1; i-- > 0;) {
        ret->name[i] = workload->names[i];
        if (ret->name[i] == '#') {
            ret->name[i] = (char)('0' + digits % 10);
            digits /= 10;
        }
    }
    ret->content = content_of(ret->name);
    ret->started = clock_now();
    return true;
}

static bool bytes_match(const Workload *workload, const Piece *piece, const char *data, size_t from, size_t to)
{
    if (!workload->words_are_numbers)
        return content_matches(piece->content, piece->offset + from, data + from, to - from);

    for (size_t i = from; i < to; i++)
        if ((uint8_t)data[i] != (uint8_t)(piece->object >> (piece->offset + i) % 8 * 8))
            return false;
    return true;
}

bool workload_accept(Workload *workload, Piece *piece, const char *data, size_t size)
{
    if (size > piece->end - piece->offset)
        die("%s: more bytes than were asked for", piece->name);

    size_t leading = workload->check_every_byte ? size : MIN(size, SAMPLE_SIZE);
    size_t trailing = MIN(size - leading, SAMPLE_SIZE);
    if (!bytes_match(workload, piece, data, 0, leading) || !bytes_match(workload, piece, data, size - trailing, size))
        die("%s: wrong bytes among the %zu at offset %" PRIu64, piece->name, size, piece->offset);

    workload->bytes_read += size;
    piece->offset += size;
    if (piece->offset < piece->end)
        return false;

    if (workload->pieces_read == workload->latencies_capacity) {
        workload->latencies_capacity = 2 * workload->latencies_capacity + 65536;
        workload->latencies = xrealloc(workload->latencies, workload->latencies_capacity * sizeof(nsec_t));
    }
    workload->latencies[workload->pieces_read++] = clock_now() - piece->started;
    return true;
}

static int compare_times(const void *a, const void *b)
{
    nsec_t first = *(const nsec_t *)a, second = *(const nsec_t *)b;
    return (first > second) - (first < second);
}

nsec_t workload_latency_percentile(Workload *workload, unsigned percent)
{
    if (workload->pieces_read == 0)
        return 0;
    qsort(workload->latencies, workload->pieces_read, sizeof(nsec_t), compare_times);
    return workload->latencies[DIV_ROUND_UP(workload->pieces_read * percent, 100) - 1];
}
