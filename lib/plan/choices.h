/* The ways in which a job can run on one kind of node: the best strategy for each number of GPUs.
 */
#ifndef ZF_PLAN_CHOICES_H
#define ZF_PLAN_CHOICES_H

#include "plan/placement.h"
#include "predict/candidates.h"
#include "predict/speed.h"

/* Nodes that are alike. */
typedef struct {
    zf_node node;       /* the card, how many a node has, and the links */
    int64_t host_bytes; /* of each node */
    int64_t nodes;
} zf_hardware;

typedef struct {
    const zf_job *job;      /* as it runs on this card */
    const zf_gpu *gpu;      /* NULL for the CPU device */
    int64_t gpus, nodes;    /* each node gives as many */
    zf_footprint footprint; /* the strategy, and the device and host bytes of each GPU */
    zf_speed speed;
    const zf_workload *work; /* what the speed is of */
    bool is_adapted;         /* the card has no bf16, so `job` has another precision */
    bool is_tight;           /* the estimate is over the card's memory, by less than its margin */
    /* For each share of its placement, the sequences of a step that each GPU there takes. */
    int32_t batches[ZF_MOST_NODES];
    int64_t batch_count; /* 0 where all take as many */
} zf_choice;

static inline int64_t zf_choice_batch(const zf_choice *choice, int64_t rank) {
    return choice->batches[rank / (choice->gpus / choice->batch_count)];
}

/* Its strategy under the job's keys, with `rank_batches` where the shares are unequal. */
json_t *zf_choice_strategy(const zf_choice *choice);

/* Starts as {0}. The caller frees `items`. */
typedef struct {
    zf_choice *items;
    int64_t count, capacity;
} zf_choices;

/* A job in one precision. */
typedef struct {
    const zf_job *job;
    zf_job timed; /* shares all with `job`, but has the run's real length once that is known */
    zf_workload work;
    zf_candidates candidates;
} zf_job_form;

/* What is worked out once for a job, however much hardware it is tried on. It may not be moved. */
typedef struct {
    const zf_job *job;
    zf_job_form own, adapted; /* the second is made for the first card that has no bf16 */
    zf_job adapted_job;
    bool has_tried_adapting;

    /* These start false, and the caller may set them. */
    bool wants_speed;  /* even over the zf engine's order of offload modes, which differ in more */
    bool allows_tight; /* where nothing surely fits */
    bool seeks_remedy; /* a refusal also says what would help, which is slow to find */
    bool spreads;      /* a number of GPUs is tried on more nodes than it needs, too */
    bool mixes_in_a_node; /* a job may take unlike cards of one node */
} zf_chooser;

/* `job` must outlive the chooser, and the chooser its choices. Close it if this succeeds. */
bool zf_chooser_start(zf_chooser *chooser, const zf_job *job, zf_error *error);
void zf_chooser_close(zf_chooser *chooser);

/* Times the job as so many steps on sequences of this mean length. Call it before choosing. */
void zf_chooser_set_length(zf_chooser *chooser, int64_t steps, int64_t mean_seq_len);

/* Appends at least one choice. Each fits the card, and the host with one node's share of its GPUs.
 * Otherwise the error is ZF_NO_FIT and says why not, without naming the card. */
bool zf_choices_on(zf_chooser *chooser, const zf_hardware *hardware, zf_choices *choices,
                   zf_error *error);

/* The choice of a zf job for the CPU device, with no speed. */
bool zf_choice_on_cpu(const zf_job *job, int64_t host_bytes, zf_choice *choice, zf_error *error);

/* As zf_speed_on, but all NAN for a device that lacks a rate which the model needs. */
zf_speed zf_speed_if_known(const zf_workload *work, const zf_strategy *strategy,
                           const zf_node *node);

/* The run's time. One of unknown length counts as 1000 steps, so that choices still compare, and
 * one of unknown speed as INFINITY. */
double zf_choice_seconds(const zf_choice *choice);

/* Whether it would also fit on a card of this kind. */
bool zf_choice_fits(const zf_choice *choice, const zf_gpu *gpu);

#endif
