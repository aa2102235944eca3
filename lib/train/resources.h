/* What a rank trains on: its cores, its GPU if it has one, and a strategy that fits their memory.
 */
#ifndef ZF_TRAIN_RESOURCES_H
#define ZF_TRAIN_RESOURCES_H

#include "dist/group.h"
#include "job/job.h"
#include "machine/host.h"

typedef enum { ZF_ANY_DEVICE, ZF_CPU_DEVICE, ZF_CUDA_DEVICE } zf_device_choice;

/* "cpu", "cuda", or NULL for any. */
zf_device_choice zf_device_named(const char *name);

/* No card could be used, for the reason in `error`, and no device was named. True if the CPU is to
 * be used instead, as when no rank's machine has a card. Otherwise the error suggests --device cpu.
 */
bool zf_may_fall_back(zf_group *group, zf_error *error);

/* Which of a job's settings its plan chose, so that they can be chosen again for another machine.
 */
typedef struct {
    const char *device;        /* that it was made for: "cpu" or a card; NULL if it does not say */
    zf_open_choices chose;     /* the settings that are open without the plan */
    bool offloads_activations; /* the job offloads them even without the plan */
    double topk_ratio;         /* the job's, which the plan may have lowered */
} zf_plan_origin;

typedef struct {
    zf_device_choice device;
    int64_t threads;            /* all that are busy on this node; 0 for one on each core */
    const zf_plan_origin *plan; /* or NULL */
    const json_t *earlier;      /* the run that is resumed, as zf_earlier_run gives it; or NULL */
    zf_group *group;
} zf_resources_request;

typedef struct {
    zf_host *host;
    zf_device *gpu;         /* NULL for the CPU device */
    int64_t threads, cores; /* this rank's */
    zf_group *group;
    const zf_plan_origin *plan; /* or NULL */
    bool plan_chose_offload;
    bool is_refitted; /* the plan did not suit, so the job no longer follows it */
    zf_console *console;
    zf_strategy earlier;       /* what a resumed run keeps of its strategy; or zeros */
    double earlier_topk_ratio; /* likewise */
} zf_resources;

/* Opens a device that the job fits, and settles the job's strategy for it. With ZF_ANY_DEVICE it is
 * the CPU only on a machine without a card. Close the resources after a failure too.
 * All ranks call these two, and get the same kind of device and the same strategy. */
bool zf_resources_open(zf_resources *resources, zf_resources_request request, zf_job *job,
                       zf_console *console, zf_error *error);

/* Settles the strategy again, for the memory that is free now. */
bool zf_resources_fit(zf_resources *resources, zf_job *job, zf_error *error);

void zf_resources_close(zf_resources *self);

#endif
