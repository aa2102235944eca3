/* The learning rate of each update, as transformers and DeepSpeed give it. */
#ifndef ZF_JOB_LR_SCHEDULE_H
#define ZF_JOB_LR_SCHEDULE_H

#include "job/rule.h"

typedef enum {
    /* The job's own, which are those of transformers. */
    ZF_CONSTANT_RATE,
    ZF_LINEAR_DECAY,
    ZF_COSINE_DECAY,
    /* Those of a ds.json's `scheduler` block. */
    ZF_WARMUP,
    ZF_WARMUP_DECAY,
    ZF_WARMUP_COSINE,
    ZF_ONE_CYCLE,
    ZF_RANGE_TEST,
} zf_schedule_kind;

typedef struct {
    double rate; /* the job's `lr`: the peak, or where a range test starts */
    zf_schedule_kind kind;
    struct {
        int64_t steps;   /* 0 has no warm-up */
        double fraction; /* of the run, in place of `steps` */
        bool linear;     /* or logarithmic */
        double from_rate;
        double from_ratio, to_ratio; /* of `rate`, for the cosine */
        int64_t total_steps;         /* 0 is the run's own length */
    } warmup;
    struct {
        double low_rate;
        int64_t rising_steps, falling_steps;
        int64_t rising_stairs, falling_stairs; /* 0 is a smooth slope */
        double decay;                          /* for every `decay_steps` after the cycle */
        int64_t decay_steps;
        bool varies_momentum; /* Adam's first beta falls as the rate rises */
        double low_momentum, high_momentum, momentum_growth;
    } cycle;
    struct {
        double growth; /* as a fraction of `rate`, for every `steps` */
        int64_t steps;
        bool staircase;
    } range;
} zf_schedule;

/* "linear", "WarmupLR". A name of no schedule gives ZF_CONSTANT_RATE. */
const char *zf_schedule_name(zf_schedule_kind kind);
zf_schedule_kind zf_schedule_named(const char *name);

static inline bool zf_schedule_is_deepspeeds(zf_schedule_kind kind) {
    return kind >= ZF_WARMUP;
}

/* A fraction of the run is rounded up. */
int64_t zf_schedule_warmup_steps(const zf_schedule *schedule, int64_t total_steps);

/* The rate of applied update `update`, counting from 1, in a run of `total_steps`. */
double zf_schedule_rate(const zf_schedule *schedule, int64_t update, int64_t total_steps);

/* The update by which the rate has decayed, or 0 if it never does. */
int64_t zf_schedule_decay_steps(const zf_schedule *schedule, int64_t total_steps);

static inline bool zf_schedule_varies_momentum(const zf_schedule *schedule) {
    return schedule->kind == ZF_ONE_CYCLE && schedule->cycle.varies_momentum;
}

/* Adam's first beta for an update, under a schedule that varies it. */
double zf_schedule_momentum(const zf_schedule *schedule, int64_t update);

/* The `params` of a `scheduler` block, as fields of zf_schedule. Their `kinds` are schedules. A
 * default that is the name of an earlier parameter stands for that one's value. */
extern const zf_subkey ZF_SCHEDULER_PARAMETERS[];

/* The schedule as such a block, with every parameter filled in; null for the job's own kinds. */
json_t *zf_scheduler_describe(const zf_schedule *schedule);

/* The value of the job key `warmup`. */
json_t *zf_warmup_describe(const zf_schedule *schedule);

#endif
