/* The subcommands of zf-bench, each in a file of its own. */
#ifndef ZF_TOOLS_BENCH_SUBCOMMANDS_H
#define ZF_TOOLS_BENCH_SUBCOMMANDS_H

#include "base/options.h"

extern const zf_subcommand zf_stalls_subcommand;
extern const zf_subcommand zf_compare_subcommand;

#endif
