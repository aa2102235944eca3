/* zf-bench stalls: where a training run's time goes. */
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "bench/stalls/perfetto.h"
#include "bench/stalls/report.h"
#include "subcommands.h"

static const zf_option options[] = {
    {.name = "max-stall",
     .kind = ZF_OPTION_REAL,
     .argument = "PERCENT",
     .help = "exit 4 if the run stalled for more, or did not end",
     .maximum = 100},
    {.name = "trace",
     .kind = ZF_OPTION_TEXT,
     .argument = "FILE",
     .help = "write a trace that Perfetto opens"},
    {.name = "html",
     .kind = ZF_OPTION_TEXT,
     .argument = "FILE",
     .help = "write a web page with timeline, loss and traffic"},
    {.name = "each-step",
     .kind = ZF_OPTION_FLAG,
     .help = "first print a line for each step, as it is read"},
    ZF_OUTPUT_OPTIONS,
};

typedef struct {
    const char *trace_path, *html_path; /* or NULL */
    bool as_table, shows_each_step, has_begun;
    zf_terminal terminal;
    zf_new_file trace_file;
    zf_perfetto trace;
} report;

/* A new file takes the place of whatever has its name. */
static bool check_output(const char *option, const char *path, const char *events_file,
                         zf_error *error) {
    struct stat old;
    bool exists = path && lstat(path, &old) == 0;
    if (path && (!*path || strcmp(path, "-") == 0 || (exists && !S_ISREG(old.st_mode))))
        return zf_refuse(error, "--%s: \"%s\" is not a plain file; name one to write", option,
                         path);
    if (exists && zf_path_is_same_file(path, events_file))
        return zf_refuse(error, "--%s: %s holds the events; name another file to write", option,
                         path);
    return true;
}

static bool check_outputs(const report *self, const char *events_file, zf_error *error) {
    if (self->trace_path && self->html_path) {
        char *trace = zf_path_absolute(NULL, self->trace_path),
             *html = zf_path_absolute(NULL, self->html_path);
        bool is_same = strcmp(trace, html) == 0;
        free(trace);
        free(html);
        if (is_same)
            return zf_refuse(error, "--trace and --html both name %s; give each a file",
                             self->html_path);
    }
    return check_output("trace", self->trace_path, events_file, error) &&
           check_output("html", self->html_path, events_file, error);
}

static volatile sig_atomic_t outlasts_interrupt;
static char *_Atomic begun_path;

/* ^C reaches the whole pipe. zf-train then saves and stops, and its last events are still to come.
 */
static void leave_nothing_begun(int number) {
    if (number == SIGINT && outlasts_interrupt) {
        outlasts_interrupt = false;
        return;
    }
    if (begun_path)
        unlink(begun_path);
    signal(number, SIG_DFL);
    raise(number);
}

static void catch_signals(const char *events_file) {
    static const int fatal[] = {SIGHUP, SIGINT, SIGTERM};
    outlasts_interrupt = zf_path_is_pipe(events_file);
    struct sigaction before, action = {.sa_handler = leave_nothing_begun, .sa_flags = SA_RESTART};
    for (int64_t i = 0; i < ZF_COUNT(fatal); i++)
        if (sigaction(fatal[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(fatal[i], &action, NULL);
}

/* A closed pipe ends the tool only when it has saved its files, or removed them. */
static void mask_closed_pipe(int how) {
    sigset_t closed_pipe;
    sigemptyset(&closed_pipe);
    sigaddset(&closed_pipe, SIGPIPE);
    sigprocmask(how, &closed_pipe, NULL);
}

/* One at a time. */
static bool begin_file(zf_new_file *file, const char *path, zf_error *error) {
    if (!zf_new_file_open(file, path, error))
        return false;
    free(atomic_exchange(&begun_path, zf_copy_text(file->temporary_path)));
    return true;
}

static bool can_create(const char *path, zf_error *error) {
    zf_new_file file;
    if (!zf_new_file_open(&file, path, error))
        return false;
    zf_new_file_discard(&file);
    return true;
}

/* Not before the first event, since the files may be in the folder that zf-train is to make; and
 * not later, since the run may take days. */
static bool begin(report *self, const zf_run_log *run, zf_error *error) {
    self->has_begun = true;
    if ((self->html_path && !can_create(self->html_path, error)) ||
        (self->trace_path && !begin_file(&self->trace_file, self->trace_path, error)))
        return false;
    if (self->trace_path)
        self->trace = zf_perfetto_begin(self->trace_file.stream, run);
    if (self->shows_each_step && self->as_table)
        zf_stalls_print_heading(&self->terminal);
    return true;
}

static bool hear(void *context, const zf_run_log *run, const zf_step_sums *latest,
                 const zf_recorded_step *recorded, zf_error *error) {
    report *self = context;
    if (!self->has_begun && !begin(self, run, error))
        return false;
    if (latest && self->trace_path)
        zf_perfetto_add(&self->trace, latest, recorded);
    if (!latest || !self->shows_each_step)
        return true;
    if (!self->as_table)
        return zf_print_result_line(zf_stalls_describe_step(latest), error);
    zf_stalls_print_step(&self->terminal, latest);
    return zf_flush_output(error);
}

static bool save_trace(report *self, zf_error *error) {
    zf_perfetto_end(&self->trace);
    return zf_new_file_commit(&self->trace_file, error);
}

static bool save_html(const report *self, const zf_run_log *run, zf_error *error) {
    zf_new_file file;
    if (!begin_file(&file, self->html_path, error))
        return false;
    zf_html_report(file.stream, run);
    return zf_new_file_commit(&file, error);
}

static bool print_report(const report *self, const zf_run_log *run, zf_error *error) {
    if (!self->as_table)
        return (self->shows_each_step ? zf_print_result_line
                                      : zf_print_result)(zf_stalls_describe(run), error);
    fputs(self->shows_each_step ? "\n" : "", stdout);
    zf_stalls_print(&self->terminal, run);
    return zf_flush_output(error);
}

/* A pipe cannot be read again, so one output's failure does not cost the others. */
static bool conclude(report *self, const zf_run_log *run, zf_error *error) {
    bool has_trace = !self->trace_path || save_trace(self, error);
    bool has_html = !self->html_path || save_html(self, run, error);
    return print_report(self, run, error) && has_trace && has_html;
}

static bool report_stalls(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    const char *path = zf_input_operand(arguments);
    if (!path)
        return zf_refuse(
            error, "no events to read; name a run's output folder, or pipe zf-train into this");
    report self = {.trace_path = zf_option_text(arguments, "trace"),
                   .html_path = zf_option_text(arguments, "html"),
                   .as_table = zf_wants_table(arguments),
                   .shows_each_step = zf_option_given(arguments, "each-step"),
                   .terminal = zf_terminal_on(stdout)};
    char *file = zf_events_path(path);
    catch_signals(file);
    mask_closed_pipe(SIG_BLOCK);
    zf_run_log *run = check_outputs(&self, file, error)
                          ? zf_events_read(file, (zf_events_listener){hear, &self}, console, error)
                          : NULL;
    bool done = run && conclude(&self, run, error) &&
                (!zf_option_given(arguments, "max-stall") ||
                 zf_stalls_check(run, zf_option_real(arguments, "max-stall", 0), error));
    zf_new_file_discard(&self.trace_file);
    free(atomic_exchange(&begun_path, NULL));
    mask_closed_pipe(SIG_UNBLOCK);
    zf_run_log_free(run);
    free(file);
    return done;
}

const zf_subcommand zf_stalls_subcommand = {
    .name = "stalls",
    .help = "how long the device waited for the host, and why",
    .command.program = "zf-bench stalls",
    .command.synopsis = "[OPTION]... [FILE | DIR]",
    .command.summary =
        "Reports how long the device waited for the host, and why. It reads zf-train's\n"
        "events from standard input, a file or the run's output folder.",
    .command.options = options,
    .command.option_count = ZF_COUNT(options),
    .command.most_operands = 1,
    .run = report_stalls,
};
