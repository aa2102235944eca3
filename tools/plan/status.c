/* zf-plan status: who holds this machine's GPUs, and who waits for them. */
#include "sched/local/status.h"

#include "base/memory.h"
#include "base/page.h"
#include "here.h"
#include "subcommands.h"

// clang-format off
static const zf_option options[] = {
    ZF_HERE_OPTIONS,
    {"catalog", ZF_OPTION_TEXT, "FILE", "cards to add or correct (default $ZF_CATALOG)", 0, 0},
    ZF_OUTPUT_OPTIONS,
};
// clang-format on

static bool show(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    zf_catalog catalog;
    if (!zf_catalog_open(zf_option_text(arguments, "catalog"), &catalog, error))
        return false;
    zf_here here;
    bool done = zf_here_open(&here, zf_here_named(arguments), &catalog, false, console, error);
    if (done && zf_wants_table(arguments)) {
        zf_page page;
        zf_status_print(zf_page_open(&page, stdout), &here);
        zf_page_close(&page);
    } else if (done) {
        done = zf_print_result(zf_status_describe(&here), error);
    }
    zf_here_close(&here);
    zf_catalog_close(&catalog);
    return done;
}

const zf_subcommand zf_status_subcommand = {
    .name = "status",
    .help = "show who holds this machine's GPUs, and who waits",
    .command = {.program = "zf-plan status",
                .manual = "zf-plan-run",
                .synopsis = "[OPTION]...",
                .summary = "Shows the jobs of zf-plan run that hold GPUs, and the queue.",
                .options = options,
                .option_count = ZF_COUNT(options)},
    .run = show,
};
