/* A closed-loop load generator for gs://bench on a loopback port. It checks every reply, and prints JSON. */
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "bench/load/loaders.h"
#include "bench/load/reader.h"

#define USAGE                                                                                                        \
    "usage: load (--port N [--ca-file FILE] | --mount DIRECTORY) --names NAME-#### --object-size BYTES\n"            \
    "  [--objects N] [--piece-size BYTES] [--readers N] [--order random|shuffled|sequential|scans]\n"                \
    "  [--seed N] [--limit-ms N] [--busy-poll] [--check-every-byte | --skim] [--words-are-numbers] [--probe NAME]\n" \
    "  [--subset N] [--take BYTES] [--pace BYTES_PER_SECOND] [--count-failures | --retry] [--list FILE]\n"           \
    "  [--upload | --print-names]"

#define PROBE_SIZE (4 * KIB)
#define PROBE_PAUSE MILLISECOND

typedef struct Run {
    uint16_t port;
    SSL_CTX *tls_context;
    const char *mount;
    nsec_t time_limit;
    uint64_t pace;
    bool uploads;
    bool prints_names; /* In the order of their reads, instead of reading. */
    bool busy_poll;    /* Spares the server the cost of waking us. */
    Workload workload;
    Workload probe; /* One small object, read on the side. If there is one, the latencies reported are its own. */

    nsec_t elapsed;
    nsec_t idle;
} Run;

static Order parse_order(const char *text)
{
    static const char *const names[ORDER_COUNT] = {"random", "shuffled", "sequential", "scans"};

    for (Order order = 0; order < ORDER_COUNT; order++)
        if (streq(text, names[order]))
            return order;
    die(USAGE);
}

static SSL_CTX *open_tls_context(const char *ca_file)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());

    if (!context || SSL_CTX_load_verify_file(context, ca_file) != 1)
        die("cannot load %s", ca_file);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    return context;
}

static void apply_option(Run *run, const char *name, const char *value)
{
    if (streq(name, "port"))
        run->port = (uint16_t)number_argument(value);
    else if (streq(name, "ca-file"))
        run->tls_context = open_tls_context(value);
    else if (streq(name, "mount"))
        run->mount = value;
    else if (streq(name, "limit-ms"))
        run->time_limit = number_argument(value) * MILLISECOND;
    else if (streq(name, "busy-poll"))
        run->busy_poll = true;
    else if (streq(name, "upload"))
        run->uploads = true;
    else if (streq(name, "print-names"))
        run->prints_names = true;
    else if (streq(name, "pace"))
        run->pace = number_argument(value);
    else if (streq(name, "subset"))
        run->workload.subset = number_argument(value);
    else if (streq(name, "take"))
        run->workload.take = number_argument(value);
    else if (streq(name, "count-failures"))
        run->workload.counts_failures = true;
    else if (streq(name, "retry"))
        run->workload.counts_failures = run->workload.retries = true;
    else if (streq(name, "list"))
        run->workload.list_file = value;
    else if (streq(name, "probe"))
        run->probe.names = value;
    else if (streq(name, "names"))
        run->workload.names = value;
    else if (streq(name, "objects"))
        run->workload.objects = number_argument(value);
    else if (streq(name, "object-size"))
        run->workload.object_size = number_argument(value);
    else if (streq(name, "piece-size"))
        run->workload.piece_size = number_argument(value);
    else if (streq(name, "readers"))
        run->workload.readers = number_argument(value);
    else if (streq(name, "seed"))
        run->workload.seed = number_argument(value);
    else if (streq(name, "order"))
        run->workload.order = parse_order(value);
    else if (streq(name, "check-every-byte"))
        run->workload.check_every_byte = true;
    else if (streq(name, "skim"))
        run->workload.skim = true;
    else if (streq(name, "words-are-numbers"))
        run->workload.words_are_numbers = true;
}

static void parse_arguments(Run *run, int argc, char **argv)
{
    static const struct option options[] = {
        {"port", required_argument, NULL, 0},
        {"ca-file", required_argument, NULL, 0},
        {"mount", required_argument, NULL, 0},
        {"limit-ms", required_argument, NULL, 0},
        {"busy-poll", no_argument, NULL, 0},
        {"probe", required_argument, NULL, 0},
        {"names", required_argument, NULL, 0},
        {"objects", required_argument, NULL, 0},
        {"object-size", required_argument, NULL, 0},
        {"piece-size", required_argument, NULL, 0},
        {"readers", required_argument, NULL, 0},
        {"seed", required_argument, NULL, 0},
        {"order", required_argument, NULL, 0},
        {"check-every-byte", no_argument, NULL, 0},
        {"words-are-numbers", no_argument, NULL, 0},
        {"skim", no_argument, NULL, 0},
        {"upload", no_argument, NULL, 0},
        {"print-names", no_argument, NULL, 0},
        {"pace", required_argument, NULL, 0},
        {"subset", required_argument, NULL, 0},
        {"take", required_argument, NULL, 0},
        {"count-failures", no_argument, NULL, 0},
        {"retry", no_argument, NULL, 0},
        {"list", required_argument, NULL, 0},
        {0},
    };
    int result, index;

    while ((result = getopt_long(argc, argv, "", options, &index)) == 0)
        apply_option(run, options[index].name, optarg ?: "");
    if (result != -1 || optind < argc || (!run->port && !run->mount && !run->prints_names) ||
        (run->prints_names && run->workload.order == ORDER_RANDOM) ||
        (run->workload.skim && run->workload.check_every_byte))
        die(USAGE);
}

/* The pause keeps a run of quick replies from outweighing a slow one in the percentiles. */
static void tend_probe(Reader *probe, nsec_t *next_request)
{
    if (!probe->workload)
        return;
    if (probe->state != READER_IDLE) {
        if (reader_receive(probe, RECEIVE_SIZE))
            *next_request = clock_now() + PROBE_PAUSE;
    } else if (clock_now() >= *next_request) {
        reader_request(probe);
    }
}

static void read_over_http(Run *run)
{
    _cleanup_(closep) int epoll = epoll_create1(0);
    _cleanup_free_ Reader *readers = xcalloc(run->workload.readers, sizeof(Reader));
    Reader probe = {.workload = run->probe.names ? &run->probe : NULL};

    for (uint64_t i = 0; i < run->workload.readers; i++) {
        readers[i] = (Reader){.workload = &run->workload, .number = i};
        reader_connect(&readers[i], run->port, run->tls_context);
        struct epoll_event event = {.events = EPOLLIN, .data.ptr = &readers[i]};
        if (epoll_ctl(epoll, EPOLL_CTL_ADD, readers[i].wire.fd, &event) < 0)
            die("cannot watch a connection: %m");
    }
    if (probe.workload)
        reader_connect(&probe, run->port, run->tls_context);

    nsec_t start = clock_now(), next_probe = start;
    uint64_t active = 0;
    for (uint64_t i = 0; i < run->workload.readers; i++)
        active += reader_request(&readers[i]);

    for (nsec_t now = start; active > 0 && now - start < run->time_limit; now = clock_now()) {
        struct epoll_event events[64];
        int count = epoll_wait(epoll, events, ELEMENTSOF(events), run->busy_poll ? 0 : 1);
        if (count <= 0 || !run->busy_poll)
            run->idle += clock_now() - now;

        tend_probe(&probe, &next_probe);
        for (int i = 0; i < count; i++) {
            if (reader_receive(events[i].data.ptr, RECEIVE_SIZE) && !reader_request(events[i].data.ptr))
                active--;
            /* After every read, or the probe would measure our own queue. */
            tend_probe(&probe, &next_probe);
        }
    }
    run->elapsed = clock_now() - start;
}

static void read_as_loaders(Run *run)
{
    run->elapsed = loaders_run(&run->workload, run->port, run->tls_context, run->pace, run->time_limit);
}

static void print_names(Workload *workload)
{
    for (Piece piece; workload_next(workload, 0, &piece);)
        printf("gs://bench/%s\n", piece.name);
}

static void read_from_mount(Run *run)
{
    _cleanup_free_ char *data = xmalloc(RECEIVE_SIZE);
    nsec_t start = clock_now();
    Piece piece;

    while (run->elapsed < run->time_limit && workload_next(&run->workload, 0, &piece)) {
        _cleanup_free_ char *path = xasprintf("%s/%s", run->mount, piece.name);
        _cleanup_(closep) int fd = open(path, O_RDONLY);
        if (fd < 0)
            die("cannot open %s: %m", path);

        while (piece.offset < piece.end && run->elapsed < run->time_limit) {
            ssize_t size = pread(fd, data, MIN(RECEIVE_SIZE, piece.end - piece.offset), (off_t)piece.offset);
            if (size <= 0)
                die("cannot read all of %s: %m", path);
            workload_accept(&run->workload, &piece, data, (size_t)size);
            run->elapsed = clock_now() - start;
        }
    }
}

/* One XML PUT of the bytes that the object has anyway. */
static void upload(Run *run)
{
    Reader reader = {.workload = &run->workload};

    reader_connect(&reader, run->port, run->tls_context);
    nsec_t start = clock_now();
    reader_upload(&reader);
    run->elapsed = clock_now() - start;
}

/* For the modes that block instead of polling. */
static void count_time_off_cpu(Run *run, void (*work)(Run *run))
{
    clock_t start = clock();

    work(run);
    nsec_t busy = (nsec_t)(clock() - start) * (SECOND / CLOCKS_PER_SEC);
    run->idle = run->elapsed - MIN(busy, run->elapsed);
}

static double in_seconds(nsec_t time)
{
    return (double)time / (double)SECOND;
}

static void print_result(Run *run)
{
    Workload *timed = run->probe.names ? &run->probe : &run->workload;

    printf("{\"seconds\": %.9f, \"idle_seconds\": %.9f, \"bytes\": %" PRIu64 ", \"reads\": %" PRIu64
           ", \"failures\": %" PRIu64 ", \"piece_size\": %" PRIu64
           ", \"finished\": %s, \"p50_seconds\": %.9f, \"p99_seconds\": %.9f, \"slowest_seconds\": %.9f}\n",
           in_seconds(run->elapsed), in_seconds(run->idle), run->workload.bytes_read, run->workload.pieces_read,
           run->workload.failures, run->workload.piece_size,
           run->workload.pieces_read == run->workload.pieces ? "true" : "false",
           in_seconds(workload_latency_percentile(timed, 50)), in_seconds(workload_latency_percentile(timed, 99)),
           in_seconds(workload_latency_percentile(timed, 100)));
}

int main(int argc, char **argv)
{
    Run run = {
        .time_limit = MINUTE,
        .workload = {.objects = 1, .readers = 1, .order = ORDER_SEQUENTIAL},
        .probe = {.objects = 1, .readers = 1, .order = ORDER_RANDOM, .object_size = PROBE_SIZE},
    };

    parse_arguments(&run, argc, argv);
    signal(SIGPIPE, SIG_IGN);
    content_init();
    workload_prepare(&run.workload);
    if (run.probe.names)
        workload_prepare(&run.probe);

    if (run.prints_names)
        print_names(&run.workload);
    else if (run.mount)
        count_time_off_cpu(&run, read_from_mount);
    else if (run.uploads)
        count_time_off_cpu(&run, upload);
    else if (run.pace > 0 || run.workload.take > 0 || run.workload.counts_failures)
        count_time_off_cpu(&run, read_as_loaders);
    else
        read_over_http(&run);

    if (!run.prints_names)
        print_result(&run);
    workload_clear(&run.workload);
    workload_clear(&run.probe);
    return EXIT_SUCCESS;
}
