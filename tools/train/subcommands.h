/* The subcommands of zf-train, in files of their own. */
#ifndef ZF_TOOLS_TRAIN_SUBCOMMANDS_H
#define ZF_TOOLS_TRAIN_SUBCOMMANDS_H

#include "base/options.h"

extern const zf_subcommand zf_eval_subcommand;
extern const zf_subcommand zf_predict_subcommand;
extern const zf_subcommand zf_sample_subcommand;
extern const zf_subcommand zf_export_subcommand;

#endif
