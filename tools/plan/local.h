/* The options by which `run` and `status` find their machine. */
#ifndef ZF_TOOLS_PLAN_LOCAL_H
#define ZF_TOOLS_PLAN_LOCAL_H

#include "base/options.h"
#include "sched/local/node.h"

// clang-format off
#define ZF_LOCAL_OPTIONS                                                                         \
    {"cluster", ZF_OPTION_TEXT, "FILE", "take this machine's GPUs from a cluster file", 0, 0},  \
    {"node", ZF_OPTION_TEXT, "NAME", "which of its nodes this is (default: by name)", 0, 0},    \
    {"ledger", ZF_OPTION_TEXT, "FILE", "the ledger (default $ZF_LEDGER, or /tmp/zf-ledger)", 0, 0}
// clang-format on

static inline zf_local_sources zf_local_sources_of(const zf_arguments *arguments) {
    return (zf_local_sources){.cluster_path = zf_option_text(arguments, "cluster"),
                              .node = zf_option_text(arguments, "node"),
                              .ledger_path = zf_option_text(arguments, "ledger")};
}

#endif
