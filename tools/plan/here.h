/* The options by which `run` and `status` find their machine. */
#ifndef ZF_TOOLS_PLAN_HERE_H
#define ZF_TOOLS_PLAN_HERE_H

#include "base/options.h"
#include "sched/local/here.h"

// clang-format off
#define ZF_HERE_OPTIONS                                                                         \
    {"cluster", ZF_OPTION_TEXT, "FILE", "take this machine's GPUs from a cluster file", 0, 0},  \
    {"node", ZF_OPTION_TEXT, "NAME", "which of its nodes this is (default: by name)", 0, 0},    \
    {"ledger", ZF_OPTION_TEXT, "FILE", "the ledger (default $ZF_LEDGER, or /tmp/zf-ledger)", 0, 0}
// clang-format on

static inline zf_here_names zf_here_named(const zf_arguments *arguments) {
    return (zf_here_names){.cluster_path = zf_option_text(arguments, "cluster"),
                           .node = zf_option_text(arguments, "node"),
                           .ledger_path = zf_option_text(arguments, "ledger")};
}

#endif
