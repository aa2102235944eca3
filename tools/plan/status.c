/* zf-plan status: who holds this machine's GPUs, and who waits for them. */
#include "sched/local/status.h"

#include "base/memory.h"
#include "base/page.h"
#include "local.h"
#include "subcommands.h"

// clang-format off
static const zf_option options[] = {
    ZF_LOCAL_OPTIONS,
    {"catalog", ZF_OPTION_TEXT, "FILE", "cards to add or correct (default $ZF_CATALOG)", 0, 0},
    ZF_OUTPUT_OPTIONS,
};
// clang-format on

static bool show(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    zf_catalog catalog;
    if (!zf_catalog_open(zf_option_text(arguments, "catalog"), &catalog, error))
        return false;
    zf_local_node local;
    bool done =
        zf_local_node_open(&local, zf_local_sources_of(arguments), &catalog, false, console, error);
    if (done && zf_wants_table(arguments)) {
        zf_page page;
        zf_status_print(zf_page_open(&page, stdout), &local);
        zf_page_close(&page);
    } else if (done) {
        done = zf_print_result(zf_status_describe(&local), error);
    }
    zf_local_node_close(&local);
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
