/* zf-train export: a checkpoint, or an adapter merged into its base, as a model folder. */
#include "train/export.h"

#include "base/json.h"
#include "base/memory.h"
#include "subcommands.h"

// clang-format off
static const zf_option options[] = {
    {"output", ZF_OPTION_TEXT, "DIR", "a new or empty folder", 0, 0},
    {"model", ZF_OPTION_TEXT, "MODEL", "where a checkpoint's frozen weights are now", 0, 0},
    {"precision", ZF_OPTION_CHOICE, "bf16|fp16|fp32", "of the saved weights (default: the source's)", 0, 0},
};
// clang-format on

static bool run(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    zf_export_request request = {
        zf_string_in(arguments->operands, 0), zf_option_text(arguments, "output"),
        zf_option_text(arguments, "model"), zf_option_text(arguments, "precision")};
    if (!request.source || !request.output)
        return zf_refuse(error,
                         "name what to export, and where to: zf-train export --output DIR SOURCE");
    return zf_export(request, console, error);
}

const zf_subcommand zf_export_subcommand = {
    "export",
    "make a model folder of an adapter or a checkpoint",
    {.program = "zf-train export",
     .synopsis = "--output DIR [OPTION]... SOURCE",
     .summary = "Writes a model folder. SOURCE is an adapter, which is merged into its base, or a\n"
                "checkpoint, such as zf-out/checkpoints/step-500.",
     .options = options,
     .option_count = ZF_COUNT(options),
     .most_operands = 1},
    run,
};
