/* The owner's part in resizing a zf-train. It follows the run's log, corrects the job's estimates
 * by it, stops the run when the scheduler says so, and waits for its next GPUs. */
#ifndef ZF_SCHED_LOCAL_ELASTIC_H
#define ZF_SCHED_LOCAL_ELASTIC_H

#include "base/digest.h"
#include "sched/local/queue.h"
#include "sched/local/request.h"
#include "sched/local/supervisor.h"

typedef struct {
    zf_gpu_request *request;
    zf_queue_member *member;
    zf_supervisor *supervisor;
    const char *output; /* the run's folder */
    int64_t steps;
    zf_digest (*inputs_state)(
        const zf_job *job); /* of the files that zf-train reads as it starts */

    /* The rest is the module's own, and starts as 0. */
    zf_local_job first; /* as it was at its first start */
    zf_set first_foreign;
    zf_digest first_inputs;
    uint64_t log_identity;
    double saving_seconds, surveyed_seconds, stopped_seconds;
    bool has_warned;
    struct {
        int64_t first_step, step; /* the first that it was seen to log, and the last */
        double first_seconds, seconds;
        bool is_measured;
    } part; /* of the run, since its last start */
} zf_elastic;

/* Makes the request an elastic one, before it joins the queue. It must be timed and not ranked. */
void zf_elastic_begin(zf_elastic *self);

/* To be called before each start of zf-train. */
void zf_elastic_start_part(zf_elastic *self);

/* A zf_launch's `should_stop`, on a zf_elastic. */
bool zf_elastic_should_stop(void *context);

/* Whether zf-train ended with this status only because it was asked to make room. */
bool zf_elastic_goes_on(const zf_elastic *self, int status);

/* The status of the whole run. A stop that comes while it is resuming kills zf-train, which is not
 * yet listening, but the run has its checkpoint. */
int zf_elastic_status(const zf_elastic *self, int status);

/* Gives up the GPUs, and returns as a holder again. A signal meanwhile is ZF_STOPPED. */
bool zf_elastic_wait(zf_elastic *self, zf_error *error);

#endif
