/* zf-train: fine-tunes a model, with ZenFlow offload if the config asks for it. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "dist/launcher.h"
#include "job/plan_pipe.h"
#include "machine/machine.h"
#include "train/inputs.h"
#include "train/request.h"
#include "train/run.h"
#include "train/subcommands.h"

enum { SAVE_SECONDS = 30 * 60, KEPT_CHECKPOINTS = 3 };
#define MOST 1e15

// clang-format off
static const zf_option options[] = {
    {"config", ZF_OPTION_TEXT, "FILE", "a DeepSpeed ds.json, which may hold the job as \"zf\"", 0, 0},
    {"plan", ZF_OPTION_TEXT, "FILE", "a plan from zf-plan; - is standard input", 0, 0},
    {"set", ZF_OPTION_TEXTS, "KEY=VALUE", "set a key of the job; repeatable", 0, 0},
    {"model", ZF_OPTION_TEXT, "MODEL", "a folder, a hub name or a built-in name", 0, 0},
    {"revision", ZF_OPTION_TEXT, "REV", "a hub model's branch, tag or commit", 0, 0},
    {"from-scratch", ZF_OPTION_FLAG, NULL, "train the model's shape from random weights", 0, 0},
    {"data", ZF_OPTION_TEXTS, "PATH", "a file, folder or pattern to train on; repeatable", 0, 0},
    {"eval-data", ZF_OPTION_TEXTS, "PATH", "the same to evaluate on", 0, 0},
    {"encoding", ZF_OPTION_TEXT, "NAME", "of text files (default UTF-8)", 0, 0},
    {"column", ZF_OPTION_TEXTS, "ROLE=NAME", "which column is the text, label, ...; or its number", 0, 0},
    {"header", ZF_OPTION_CHOICE, "yes|no", "whether a table's first row names its columns", 0, 0},
    {"template", ZF_OPTION_TEXT, "NAME", "FILE.jinja, chatml, llama2, llama3, mistral or plain (default: the model's)", 0, 0},
    {"add-tokens", ZF_OPTION_TEXTS, "A,B", "new special tokens; repeatable", 0, 0},
    {"eval-fraction", ZF_OPTION_REAL, "X", "or hold out this share of the data", 0, 1},
    {"eval-every", ZF_OPTION_INTEGER, "N", "evaluate every N steps as well", 1, MOST},
    {"keep", ZF_OPTION_TEXT, "last|best", "the model to save; best is by held-out loss (default last)", 0, 0},
    {"patience", ZF_OPTION_INTEGER, "N", "end after N evaluations with no lower loss", 1, MOST},
    {"task", ZF_OPTION_TEXT, "TASK", "lm (default; not for an encoder), classify or regress", 0, 0},
    {"lora", ZF_OPTION_FLAG, NULL, "train an adapter; for more, --set 'lora={rank: 16}'", 0, 0},
    {"quantize", ZF_OPTION_TEXT, "none|nf4", "the frozen weights' format; with --lora, QLoRA", 0, 0},
    {"freeze", ZF_OPTION_TEXT, "A,B", "patterns of tensors that are not trained", 0, 0},
    {"output", ZF_OPTION_TEXT, "DIR", "a new or empty folder (default ./zf-out)", 0, 0},
    {"no-save", ZF_OPTION_FLAG, NULL, "write no output folder: for timing a job", 0, 0},
    {"resume", ZF_OPTION_FLAG, NULL, "go on from the output's newest checkpoint, if any", 0, 0},
    {"allow-new-data", ZF_OPTION_FLAG, NULL, "resume although the records have changed", 0, 0},
    {"save-every", ZF_OPTION_INTEGER, "N", "save a checkpoint every N steps", 1, MOST},
    {"save-interval", ZF_OPTION_SECONDS, "TIME", "or this often (default 30min)", 0, 0},
    {"keep-checkpoints", ZF_OPTION_INTEGER, "N", "keep the last N (default 3); 0 takes none", 0, MOST},
    {"steps", ZF_OPTION_INTEGER, "N", "train for N steps", 1, MOST},
    {"epochs", ZF_OPTION_REAL, "N", "or for N epochs (default 1)", 0, MOST},
    {"seq-len", ZF_OPTION_INTEGER, "N", "the most tokens in a record", 1, MOST},
    {"micro-batch", ZF_OPTION_INTEGER, "N", "records computed together", 1, MOST},
    {"global-batch", ZF_OPTION_INTEGER, "N", "records in a step (default 8)", 1, MOST},
    {"lr", ZF_OPTION_REAL, "X", "the learning rate (default 5e-5; with --lora 2e-4)", 0, MOST},
    {"schedule", ZF_OPTION_TEXT, "constant|linear|cosine", "of the learning rate (default constant)", 0, 0},
    {"warmup", ZF_OPTION_REAL, "N", "steps of warm-up, or a fraction of the run", 0, MOST},
    {"weight-decay", ZF_OPTION_REAL, "X", "AdamW's (default 0)", 0, MOST},
    {"seed", ZF_OPTION_INTEGER, "N", "for the order of the data and new weights", 0, MOST},
    {"dropout", ZF_OPTION_REAL, "X", "in place of the model's own rates; 0 for none", 0, 1},
    {"no-shuffle", ZF_OPTION_FLAG, NULL, "take the records in file order", 0, 0},
    {"precision", ZF_OPTION_TEXT, "bf16|fp16|fp32", "of weights and gradients (default bf16)", 0, 0},
    {"offload", ZF_OPTION_TEXT, "MODE", "none, optimizer or zenflow; add ,parameters ,activations ,nvme", 0, 0},
    {"optimizer-state", ZF_OPTION_TEXT, "compact|fp32", "on the host (default: compact for ZenFlow)", 0, 0},
    {"nvme-path", ZF_OPTION_TEXT, "DIR", "with nvme, a folder for the optimizer's state", 0, 0},
    {"recompute", ZF_OPTION_FLAG, NULL, "recompute activations to save memory", 0, 0},
    {"device", ZF_OPTION_CHOICE, "cpu|cuda", "by default a GPU, if there is one", 0, 0},
    {"gpus", ZF_OPTION_INTEGER, "N", "ranks to start here, each on a device of its own", 1, 256},
    {"threads", ZF_OPTION_INTEGER, "N", "all busy threads (default: one a core)", 1, 4096},
    {"check", ZF_OPTION_FLAG, NULL, "validate all, show each value's origin, and stop", 0, 0},
    {"print-tokens", ZF_OPTION_FLAG, NULL, "print the records as token ids and stop", 0, 0},
    ZF_OUTPUT_OPTIONS,
};
// clang-format on

static const zf_subcommand *const subcommands[] = {
    &zf_eval_subcommand,
    &zf_predict_subcommand,
    &zf_sample_subcommand,
    &zf_export_subcommand,
};

static const zf_command command = {
    .program = "zf-train",
    .synopsis = "[OPTION]... [JOB]",
    .summary =
        "Fine-tunes a language model. The job comes from JOB, which is a job file or a model,\n"
        "from the options, from a config's \"zf\" block, or from a plan on standard input:\n"
        "  zf-train model.yaml\n"
        "  zf-predict model.yaml | zf-plan --local | zf-train",
    .options = options,
    .option_count = ZF_COUNT(options),
    .most_operands = 1,
    .subcommands = subcommands,
    .subcommand_count = ZF_COUNT(subcommands),
};

/* The run has begun, and any thread may be anywhere, so it ends as if it had been killed. */
static void *refuse_late_plan(void *unused) {
    if (!zf_plan_pipe_await())
        return unused;
    dprintf(STDERR_FILENO,
            "%s: a plan came on standard input after the run had begun without it; to wait for "
            "it, give --plan -\n",
            command.program);
    _exit(ZF_BAD_INPUT);
}

static void watch_for_late_plan(void) {
    sigset_t all, before;
    pthread_t watcher;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* the thread inherits this, and takes no signal */
    if (pthread_create(&watcher, NULL, refuse_late_plan, NULL) == 0)
        pthread_detach(watcher);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static zf_checkpoint_policy chosen_policy(const zf_arguments *arguments, const zf_job *job) {
    int64_t steps = job->save_every;
    return (zf_checkpoint_policy){
        .every_steps = steps,
        .every_seconds = zf_option_real(arguments, "save-interval", steps > 0 ? 0 : SAVE_SECONDS),
        .keep = zf_option_integer(arguments, "keep-checkpoints", KEPT_CHECKPOINTS),
        .resumes = zf_option_given(arguments, "resume"),
        .allows_new_data = zf_option_given(arguments, "allow-new-data"),
    };
}

/* `why` is the option that would make these do nothing. */
static bool refuse_any(const zf_arguments *arguments, const char *names, const char *why,
                       zf_error *error) {
    for (int64_t i = 0; i < ZF_COUNT(options); i++)
        if (zf_is_one_of(options[i].name, names) && zf_option_given(arguments, options[i].name))
            return zf_refuse(error, "%s --%s; drop one", why, options[i].name);
    return true;
}

static bool check_saving(const zf_arguments *arguments, const zf_run_settings *settings,
                         zf_error *error) {
    if (zf_option_given(arguments, "allow-new-data") && !settings->checkpoints.resumes)
        return zf_refuse(error, "--allow-new-data needs --resume");
    if (settings->discards_model)
        return refuse_any(arguments, "output|resume|save-every|save-interval",
                          "--no-save writes nothing, so it cannot go with", error);
    return settings->checkpoints.keep > 0 ||
           refuse_any(arguments, "save-every|save-interval",
                      "--keep-checkpoints 0 takes none, so it cannot go with", error);
}

/* mpirun gives its ranks a terminal, wherever its own output goes. */
static bool wants_table(const zf_train_request *asked) {
    return asked->is_launched ? zf_option_given(asked->arguments, "table")
                              : zf_wants_table(asked->arguments);
}

static bool train(zf_group *group, void *context, zf_console *console, zf_error *error) {
    zf_train_request *asked = context;
    const zf_arguments *arguments = asked->arguments;
    zf_run_settings settings = {
        .resources = {.device = zf_device_named(zf_option_text(arguments, "device")),
                      .threads = zf_option_integer(arguments, "threads", 0),
                      .plan = asked->plan ? &asked->origin : NULL,
                      .group = group},
        .checkpoints = chosen_policy(arguments, &asked->job),
        .check_only = zf_option_given(arguments, "check"),
        .discards_model = zf_option_given(arguments, "no-save"),
        .jitter_seed = zf_jitter_seed(),
        .as_table = wants_table(asked),
    };
    if (asked->may_get_plan && zf_group_rank(group) == 0) /* not before the ranks are forked */
        watch_for_late_plan();
    settings.stream = group ? zf_divert_stdout() : stdout;
    bool done = check_saving(arguments, &settings, error) &&
                zf_train(&asked->job, &settings, console, error);
    zf_restore_stdout(settings.stream);
    return done;
}

/* Ranks that start here cannot stand in for those of other nodes, nor for srun's other tasks. */
static bool check_local(const zf_train_request *asked, zf_console *console, zf_error *error) {
    const json_t *choice = json_object_get(asked->plan, "plan");
    json_int_t nodes = zf_integer_at(choice, "nodes");
    json_int_t gpus = zf_integer_at(choice, "gpus");
    int64_t ranks = asked->job.strategy.dp;
    json_int_t planned = zf_integer_at(json_object_get(choice, "strategy"), "dp");
    if (gpus > zf_max(ranks, planned) && !zf_asked_gpus(asked))
        return zf_refuse(error, "the plan is for %d GPUs, but its strategy for %d; plan again",
                         (int)gpus, (int)ranks);
    if (nodes > 1)
        return zf_refuse(
            error,
            "the plan is for %d nodes; start its %d ranks with mpirun or srun --mpi=pmix, or "
            "use zf-plan submit",
            (int)nodes, (int)ranks);
    long tasks = strtol(zf_getenv("SLURM_STEP_NUM_TASKS", "1"), NULL, 10);
    if (tasks > 1 && tasks != ranks && zf_asked_gpus(asked) != 1)
        zf_console_note(console,
                        "this is one of srun's %ld tasks, and trains without the others; "
                        "to make them one job, give it --mpi=pmix",
                        tasks);
    return tasks == 1 || tasks != ranks ||
           zf_refuse(error, "srun's %d tasks cannot find each other; give it --mpi=pmix",
                     (int)ranks);
}

static bool serve(zf_group *group, void *context, zf_console *console, zf_error *error) {
    zf_train_request *asked = context;
    if (!zf_train_request_resolve(asked, group, console, error))
        return false;
    if (zf_option_given(asked->arguments, "print-tokens"))
        return zf_group_rank(group) > 0 || zf_print_tokens(&asked->job, stdout, console, error);
    zf_machine_take_gpus(json_object_get(json_object_get(asked->plan, "plan"), "placement"));
    if (group)
        return train(group, asked, console, error);
    return check_local(asked, console, error) &&
           zf_run_ranks((int)asked->job.strategy.dp, train, asked, console, error);
}

/* Launched ranks join before they read the job. Otherwise the job says how many to start. */
static bool run(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    if (!zf_option_given(arguments, "check") && !zf_option_given(arguments, "print-tokens"))
        signal(SIGPIPE, SIG_IGN); /* losing its reader must not cost a run its model */
    zf_train_request asked;
    bool done = zf_train_request_start(&asked, arguments, error);
    if (zf_asked_gpus(&asked) == 1)
        zf_ignore_launcher();
    done = done && zf_run_ranks(1, serve, &asked, console, error);
    zf_train_request_free(&asked);
    return done;
}

int main(int argc, char **argv) {
    return zf_command_run(&command, argc, argv, run);
}
