/* What the command lines of eval, predict and sample share. */
#ifndef ZF_TOOLS_TRAIN_INFERENCE_H
#define ZF_TOOLS_TRAIN_INFERENCE_H

#include "base/options.h"
#include "train/session.h"

// clang-format off
#define ZF_INPUT_OPTIONS                                                                              \
    {"model", ZF_OPTION_TEXT, "MODEL", "a model's or an adapter's folder, or a hub name", 0, 0},      \
    {"revision", ZF_OPTION_TEXT, "REV", "a hub model's branch, tag or commit", 0, 0},                 \
    {"data", ZF_OPTION_TEXTS, "PATH", "a file, folder or pattern of records; repeatable", 0, 0},      \
    {"encoding", ZF_OPTION_TEXT, "NAME", "of text files (default UTF-8)", 0, 0},                      \
    {"column", ZF_OPTION_TEXTS, "ROLE=NAME", "which column is the text, ...; or its number", 0, 0},   \
    {"header", ZF_OPTION_CHOICE, "yes|no", "whether a table's first row names its columns", 0, 0}

#define ZF_TEMPLATE_OPTION                                                                            \
    {"template", ZF_OPTION_TEXT, "NAME", "a chat template in place of the model's", 0, 0}

#define ZF_RUNNING_OPTIONS                                                                            \
    {"global-batch", ZF_OPTION_INTEGER, "N", "records worked on together", 1, 1 << 16},               \
    {"precision", ZF_OPTION_TEXT, "bf16|fp16|fp32", "to compute in (default: the model's own)", 0, 0},\
    {"quantize", ZF_OPTION_TEXT, "none|nf4", "the format to hold the weights in", 0, 0},              \
    {"offload", ZF_OPTION_CHOICE, "none|parameters", "keep the weights on the host", 0, 0},           \
    {"device", ZF_OPTION_CHOICE, "cpu|cuda", "by default a GPU, if there is one", 0, 0},              \
    {"threads", ZF_OPTION_INTEGER, "N", "all busy threads (default: one a core)", 1, 4096},           \
    {"set", ZF_OPTION_TEXTS, "KEY=VALUE", "set a key of the job; repeatable", 0, 0},                  \
    {"check", ZF_OPTION_FLAG, NULL, "validate all, print the job for zf-predict, and stop", 0, 0},    \
    ZF_OUTPUT_OPTIONS
// clang-format on

typedef bool zf_session_body(zf_session *session, const zf_arguments *arguments,
                             zf_console *console, zf_error *error);

/* Opens the session that the options describe, and unless they only ask for a check, gives it to
 * `body`. `name` is the subcommand's. The request's own fields are filled in here. */
bool zf_with_session(const char *name, zf_session_request request, zf_session_body *body,
                     const zf_arguments *arguments, zf_console *console, zf_error *error);

/* Says how long so many tokens have taken since `started`, and in how much memory. */
void zf_note_speed(const zf_session *session, const char *done, int64_t tokens, double started,
                   zf_console *console);

#endif
