/* zf-bench stalls: where a training run's time goes. */
#include "bench/stalls.h"
#include "base/memory.h"
#include "subcommands.h"

static const zf_option options[] = {
    {.name = "max-stall",
     .kind = ZF_OPTION_REAL,
     .argument = "PERCENT",
     .help = "exit 4 if the run stalled for more, or did not end",
     .maximum = 100},
    ZF_OUTPUT_OPTIONS,
};

static bool report_stalls(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    const char *path = zf_input_operand(arguments);
    if (!path)
        return zf_fail(error, ZF_BAD_INPUT,
                       "no events to read; name a run's output folder, or pipe zf-train into this");
    zf_run_totals run;
    if (!zf_events_read(path, console, &run, error))
        return false;
    bool done = true;
    if (zf_wants_table(arguments))
        zf_stalls_print(stdout, &run);
    else
        done = zf_print_result(zf_stalls_describe(&run), error);
    if (done && zf_option_given(arguments, "max-stall"))
        done = zf_stalls_check(&run, zf_option_real(arguments, "max-stall", 0), error);
    zf_run_totals_free(&run);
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
