/* What a run trains on: this host, and its GPU if it has one. */
#ifndef ZF_TRAIN_TARGET_H
#define ZF_TRAIN_TARGET_H

#include "device/device.h"
#include "dist/group.h"
#include "job/job.h"
#include "machine/host.h"

typedef enum { ZF_ANY_DEVICE, ZF_CPU_DEVICE, ZF_CUDA_DEVICE } zf_device_choice;

/* "cpu", "cuda", or NULL for any. */
zf_device_choice zf_device_named(const char *name);

/* Whether the CPU may serve where any device will do, after no card could be used for the reason in
 * `error`: only if no rank's machine shows one. Otherwise the error gains a way out. */
bool zf_may_fall_back(zf_group *group, zf_error *error);

/* What a job owes to its plan. */
typedef struct {
    const char *device;     /* that it was made for: "cpu" or a card; NULL if it does not say */
    zf_open_choices chose;  /* what the job leaves open without it */
    bool parks_activations; /* also without it */
} zf_plan_origin;

typedef struct {
    zf_device_choice device;
    int64_t threads;            /* all that are busy on this node; 0 for one on each core */
    const zf_plan_origin *plan; /* or NULL */
    zf_group *group;
} zf_target_request;

typedef struct {
    zf_host *host;
    zf_device *gpu;         /* NULL for the CPU device */
    int64_t threads, cores; /* this rank's */
    zf_group *group;
    const zf_plan_origin *plan; /* for as long as it stands */
    zf_console *console;
} zf_target;

/* Takes a device that the job fits, and settles the job's strategy for it. Where any will do, it is
 * the CPU only on a machine that shows no card. It is to be closed after a failure too.
 * All ranks call these two, and get the same kind of device and the same strategy. */
bool zf_target_open(zf_target *target, zf_target_request request, zf_job *job, zf_console *console,
                    zf_error *error);

/* Settles the strategy again, for the memory that is free now. */
bool zf_target_fit(zf_target *target, zf_job *job, zf_error *error);

void zf_target_close(zf_target *target);

#endif
