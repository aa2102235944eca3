/* A training job, resolved from its sources into one validated struct. Every tool uses this.
 * sources.c reads the sources into settings, settings.c weighs those, and job.c builds the struct
 * from the winners, by the table in keys.c. */
#ifndef ZF_JOB_JOB_H
#define ZF_JOB_JOB_H

#include "job/lr_schedule.h"
#include "job/stack.h"

enum { ZF_LARGEST_BATCH = 1 << 24, ZF_MOST_RANKS = 1 << 20 };

typedef enum { ZF_SELECT_AUTO, ZF_SELECT_BY_STEP, ZF_SELECT_BY_EPOCH } zf_select_strategy;

/* Which model a run with held-out records saves: its last, or the one with the lowest loss. */
typedef enum { ZF_LAST_MODEL, ZF_BEST_MODEL } zf_keep;

/* The subcommand of zf-train that a job is for. With any but the first, all parameters are frozen,
 * an adapter's too, and nothing is laid out for backward. */
typedef enum { ZF_NO_INFERENCE, ZF_EVALUATING, ZF_PREDICTING, ZF_SAMPLING } zf_inference;

/* Filled in every mode, so that a planner can turn ZenFlow on. */
typedef struct {
    double topk_ratio;
    int64_t update_interval; /* 0 is automatic */
    zf_select_strategy select_strategy;
    int64_t select_interval; /* steps or epochs; 0 selects once */
    int64_t warm_up_rounds;
    bool overlap;
    bool looks_ahead;
    bool offload_moments; /* the hot columns' moments wait on the host between updates */
} zf_zenflow;

typedef struct {
    double beta1, beta2, epsilon, weight_decay;
} zf_adamw;

/* DeepSpeed's fp16 block. */
typedef struct {
    double fixed; /* 0: the scale is dynamic, and the rest applies */
    int64_t initial_power, window, hysteresis;
    bool consecutive_hysteresis;
    double minimum;
} zf_loss_scaling;

/* What a config asks to be told, besides the events. */
typedef struct {
    int64_t steps_per_print; /* 0 for never */
    bool wall_clock_breakdown;
    char *csv_folder, *tensorboard_folder; /* absolute, or NULL */
} zf_logging;

typedef struct {
    char *name; /* or NULL */
    zf_model model;
    bool from_scratch; /* random weights were asked for */
    enum { ZF_UNQUANTIZED, ZF_NF4 } quantize;
    json_t *freeze; /* an array of patterns, or NULL. The model's `tuning` has what follows */

    /* Arrays of one string or more, or NULL. Each string is an hf:// address, or the absolute path
     * of a file or a folder, or an absolute pattern. */
    json_t *data_sources, *eval_sources;
    char *output;         /* absolute */
    double eval_fraction; /* of `data`, held out; 0 with `eval_data` */
    char *nvme_path;      /* absolute, or NULL */
    json_t *reading_keys; /* an object of those that say how to read the data */

    int64_t seq_len, global_batch;
    double mean_seq_len;   /* of a record, as given; 0 is unknown. See zf_job_mean_seq_len */
    int64_t steps, tokens; /* of these and `epochs`, exactly one is not 0 */
    double epochs;
    uint64_t seed;
    bool shuffle;
    int64_t save_every, eval_every; /* steps, or 0 */
    zf_keep keep;
    int64_t patience; /* evaluations in a row without a lower loss that end the run; 0 is none */
    zf_inference inference;

    zf_engine_kind engine;
    zf_stack stack;
    zf_dtype precision; /* of the arithmetic */
    bool may_use_fp16;  /* on a card without bf16: nothing has said otherwise */
    zf_loss_scaling loss_scaling;
    zf_adamw adamw;
    zf_schedule schedule;
    bool has_default_schedule; /* no source names a schedule, a scheduler or a warm-up */
    double clip_norm;          /* 0 does not clip */
    zf_zenflow zenflow;
    zf_logging logging;

    int64_t gpus;          /* 0 leaves the number to the parallel sizes */
    int64_t *rank_batches; /* the sequences of a step that each rank takes; NULL for equal shares */
    zf_strategy strategy;
    zf_open_choices open;

    /* No key sets this: it is how a tool was asked to size the job. */
    enum { ZF_OWN_ESTIMATOR, ZF_MARP_ESTIMATOR } estimator;

    json_t *stated;  /* the job keys that were given, with absolute paths: the `job` of a pipe */
    json_t *origins; /* of those and of the config's: see zf_job_origins */
} zf_job;

static inline double zf_job_mean_seq_len(const zf_job *job) {
    return job->mean_seq_len > 0 ? job->mean_seq_len : (double)job->seq_len;
}

/* A planner may lower a topk_ratio that the job leaves open, as far as this. */
#define ZF_LEAST_TOPK_RATIO 0.01

static inline double zf_topk_ratio(const zf_job *job, const zf_strategy *strategy) {
    return strategy->lowered_topk_ratio > 0 ? strategy->lowered_topk_ratio
                                            : job->zenflow.topk_ratio;
}

/* Where a job comes from. Any may be NULL. zf-job(5) says which wins. */
typedef struct {
    const char *job_path;              /* a job file, "-", or anything that `model` takes */
    const json_t *job;                 /* or the `job` of a piped document */
    const char *job_name, *job_folder; /* for a `job` from elsewhere: in errors, and for paths */
    const json_t *strategy;            /* what a plan chose; yields to all that the user fixed */
    const char *config_path;           /* a ds.json; replaces the job's own `config` */
    json_t *config;      /* that file, if it has been read already: a pipe can be read only once */
    const json_t *flags; /* job keys from the command line */
    zf_engine_kind default_engine; /* for a job that has neither an engine nor a config */
    bool any_engine; /* such a job gets another engine, with a note, if zf cannot train its model */
    bool infers_ranks; /* where nothing names them, from a config's three batch sizes */
} zf_job_sources;

/* On failure `job` is untouched, and `error` names the file and the line or key. */
bool zf_job_resolve(const zf_job_sources *sources, zf_console *console, zf_job *job,
                    zf_error *error);

/* Resolves what was stated for `job` again, with one key added. */
bool zf_job_resolve_with(const zf_job *job, const char *key, const char *word, zf_console *console,
                         zf_job *changed, zf_error *error);

/* Says whether a ds.json has a "zf" block that names a model. */
bool zf_config_names_model(const json_t *config);

/* Adds an array of "KEY=VALUE", which may be NULL, to an object of flags. A value is read as YAML.
 * A key that has another value already is an error. */
bool zf_job_set_flags(json_t *flags, const json_t *assignments, zf_error *error);

/* Resolves with just those flags. */
bool zf_job_resolve_assigning(zf_job_sources sources, const json_t *assignments,
                              zf_console *console, zf_job *job, zf_error *error);

/* Every resolved value of a job for the zf engine, under the job's keys where it has them. */
json_t *zf_job_describe(const zf_job *job);

/* Under the same keys, where each value came from: "ds.json: optimizer.params.lr", "default". */
json_t *zf_job_origins(const zf_job *job);

/* A rank's part of each step's global batch. The largest is micro_batch x grad_accum. */
typedef struct {
    int64_t first, count;
} zf_batch_share;

zf_batch_share zf_job_share(const zf_job *job, int64_t rank);

/* Refuses a run of `steps` that would end before its learning rate has warmed up. */
bool zf_job_check_warmup(const zf_job *job, int64_t steps, zf_error *error);

/* AdamW's settings for an applied update, counting from 1. OneCycle varies the betas. */
zf_adamw zf_job_adamw(const zf_job *job, int64_t update);

/* A strategy's stage once it has been given an offload mode, which stage 0 cannot have. */
int64_t zf_workable_stage(const zf_strategy *strategy);

/* A strategy under the job's keys, as zf_job_sources takes it back. */
json_t *zf_strategy_describe(zf_engine_kind engine, const zf_strategy *strategy);

/* The shortest value of the key `offload` that says it all: `parameters` implies `optimizer`. */
json_t *zf_offload_describe(const zf_strategy *strategy);

/* The reverse: sets the four fields of `strategy` that say where things wait. */
void zf_offload_read(const json_t *words, zf_strategy *strategy);

/* Whether each pipeline stage, and each of its chunks, must have as many layers as the others. */
bool zf_stages_must_be_equal(const zf_job *job);

/* The ranks that one expert's matrices are split over. */
int64_t zf_expert_tp(const zf_job *job, const zf_strategy *strategy);

/* The key of a parallel size that cannot share out the job's model or sequences, with the reason in
 * `error`; or NULL. */
const char *zf_strategy_fault(const zf_job *job, const zf_strategy *strategy, zf_error *error);

void zf_job_free(zf_job *job);

#endif
