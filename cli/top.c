#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "base/log.h"
#include "cli/command.h"
#include "cli/jobs/gpus.h"
#include "cli/remote.h"
#include "cli/report.h"

#define STATUS_TARGET "/_gcscache/status"
#define FIRST_INTERVAL (250 * MILLISECOND)
#define PLAIN_TABLE_ROWS 10
#define LINES_BESIDE_TABLE_ROWS 26

/* The alternate screen, no cursor, and no wrapping of long lines. */
#define ENTER_SCREEN "\033[?1049h\033[?25l\033[?7l"
#define LEAVE_SCREEN "\033[?7h\033[?25h\033[?1049l"

typedef struct Screen {
    bool is_terminal;
    bool has_keys;
    struct termios modes; /* As they were. */
    int signals;
} Screen;

static void describe(Buffer *out)
{
    buffer_append_text(out, "Usage: gcscache top [FLAG...]\n\n"
                            "Shows which jobs are waiting and for what, how busy their GPUs are, and what\n"
                            "the daemon is doing, until q or Ctrl-C. Into a pipe or a file, it prints one\n"
                            "report after another.\n\n"
                            "  --interval TIME   Between reports. Default: 1s\n"
                            "  --count N         Stop after that many\n" DAEMON_FLAG_HELP);
}

static char *parse_count(Value value, void *field)
{
    return parse_u64(value.text, field) && *(uint64_t *)field > 0
               ? NULL
               : xasprintf("\"%.200s\" is not a whole number above 0", value.text);
}

static void send_control(const char *sequence)
{
    print_buffer(&(Buffer){.data = (char *)sequence});
}

static void take_terminal(Screen *screen)
{
    if (!screen->is_terminal)
        return;
    screen->has_keys = tcgetattr(STDIN_FILENO, &screen->modes) == 0;
    if (screen->has_keys) {
        struct termios modes = screen->modes;

        modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
        modes.c_cc[VMIN] = 1;
        modes.c_cc[VTIME] = 0;
        tcsetattr(STDIN_FILENO, TCSANOW, &modes);
    }
    send_control(ENTER_SCREEN);
}

static void give_terminal_back(const Screen *screen)
{
    if (screen->has_keys)
        tcsetattr(STDIN_FILENO, TCSANOW, &screen->modes);
    if (screen->is_terminal)
        send_control(LEAVE_SCREEN);
}

/* Signals arrive through a descriptor, so that each way out restores the terminal. */
static int watch_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP};
    sigset_t watched;

    sigemptyset(&watched);
    for (size_t i = 0; i < ELEMENTSOF(numbers); i++)
        sigaddset(&watched, numbers[i]);
    sigprocmask(SIG_BLOCK, &watched, NULL);
    return signalfd(-1, &watched, SFD_CLOEXEC);
}

/* Returns false if the user has had enough. */
static bool rest(Screen *screen, nsec_t interval)
{
    for (nsec_t now = clock_now(), end = now + interval; now < end; now = clock_now()) {
        struct pollfd events[] = {{screen->signals, POLLIN, 0}, {screen->has_keys ? STDIN_FILENO : -1, POLLIN, 0}};
        struct signalfd_siginfo info;
        char key;

        poll(events, ELEMENTSOF(events), (int)DIV_ROUND_UP(MIN(end - now, MINUTE), MILLISECOND));
        if (events[1].revents && (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q'))
            return false;
        if (!events[0].revents)
            continue;
        if (read(screen->signals, &info, sizeof(info)) != sizeof(info) || info.ssi_signo != SIGTSTP)
            return false;
        give_terminal_back(screen);
        raise(SIGSTOP);
        take_terminal(screen);
    }
    return true;
}

static size_t screen_lines(void)
{
    struct winsize size = {0};

    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    return size.ws_row ?: 24;
}

/* Overwrites each line instead of clearing the screen, which would flicker. */
static int draw(const Screen *screen, Buffer *report)
{
    _cleanup_(buffer_clear) Buffer frame = {0};
    size_t room = screen_lines();

    if (!screen->is_terminal) {
        buffer_append_char(report, '\n');
        return print_buffer(report);
    }
    buffer_append_text(&frame, "\033[H");
    for (char *cursor = report->data, *line; room > 0 && (line = strsep(&cursor, "\n")); room--)
        buffer_printf(&frame, "\033[K%s%s", line, room > 1 ? "\n" : "");
    if (room > 0)
        buffer_append_text(&frame, "\033[J");
    return print_buffer(&frame);
}

/* The jobs are at the top, so a short screen loses the other tables first. */
static Layout choose_layout(const Screen *screen)
{
    size_t lines = screen_lines();

    if (!screen->is_terminal)
        return (Layout){.most_jobs = SIZE_MAX, .most_rows = PLAIN_TABLE_ROWS};
    return (Layout){.most_jobs = MAX(lines / 3, 1),
                    .most_rows = (MAX(lines, LINES_BESIDE_TABLE_ROWS + 3) - LINES_BESIDE_TABLE_ROWS) / 3,
                    .has_colour = isempty(getenv("NO_COLOR"))};
}

/* Replaces the earlier status. A restart of the daemon is waited out. */
static void format_next(const Screen *screen, const char *url, Gpus *gpus, json_t **earlier, Buffer *out)
{
    _cleanup_free_ char *reason = NULL;
    json_t *status = report_fetch(url, STATUS_TARGET, &reason);
    Layout layout = choose_layout(screen);

    if (!status) {
        buffer_append_escaped(out, reason);
        buffer_append_char(out, '\n');
    } else {
        bool is_same_run =
            *earlier && json_equal(json_object_get(status, "started"), json_object_get(*earlier, "started"));
        json_auto_t *nothing = json_object();

        report_add_warms(url, status);
        gpus_add_to_status(gpus, status);
        report_format(url, status, is_same_run ? *earlier : nothing, &layout, out);
        json_decref(*earlier);
        *earlier = status;
    }
}

static int watch(const char *url, nsec_t interval, uint64_t count)
{
    _cleanup_free_ char *reason = NULL;
    json_auto_t *earlier = report_fetch(url, STATUS_TARGET, &reason);
    int status = EXIT_SUCCESS;

    if (!json_object_get(earlier, "usage")) {
        log_error("%s", reason ?: "the server is not gcscache");
        return EXIT_FAILURE;
    }

    /* A few reports are meant to stay on the screen. */
    Screen screen = {.signals = watch_signals()};
    screen.is_terminal = isatty(STDOUT_FILENO) && count == UINT64_MAX && !streq(getenv("TERM") ?: "", "dumb");
    Gpus *gpus = remote_is_local(url) ? gpus_open() : NULL;
    take_terminal(&screen);
    for (uint64_t shown = 0; shown < count && status == EXIT_SUCCESS; shown++) {
        _cleanup_(buffer_clear) Buffer report = {0};

        if (!rest(&screen, shown == 0 && screen.is_terminal ? MIN(interval, FIRST_INTERVAL) : interval))
            break;
        format_next(&screen, url, gpus, &earlier, &report);
        status = draw(&screen, &report);
    }
    give_terminal_back(&screen);
    gpus_close(gpus);
    closep(&screen.signals);
    return status;
}

static int run(char **arguments)
{
    static const Kind kind_count = {.parse = parse_count};
    _cleanup_(arguments_clear) Arguments parsed = {0};
    _cleanup_free_ char *daemon = NULL, *url = NULL;
    nsec_t interval = SECOND;
    uint64_t count = UINT64_MAX;
    const CommandFlag flags[] = {{"--daemon", &kind_text, &daemon},
                                 {"--interval", &kind_timeout, &interval},
                                 {"--count", &kind_count, &count},
                                 {0}};
    int status = command_parse(&command_top, flags, arguments, &parsed);

    if (status != PROCEED)
        return status;
    if (parsed.words.count > 0) {
        log_error("unexpected argument \"%.200s\"; for one prefix, use gcscache status", parsed.words.items[0]);
        return EXIT_USAGE;
    }
    url = remote_find(daemon);
    return url ? watch(url, interval, count) : EXIT_USAGE;
}

const Command command_top = {"top", "Watch the cache at work", describe, run};
