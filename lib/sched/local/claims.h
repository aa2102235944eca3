/* A job as one machine's scheduler sees it. The ledger and the simulator both make these. */
#ifndef ZF_SCHED_LOCAL_CLAIMS_H
#define ZF_SCHED_LOCAL_CLAIMS_H

#include "plan/placement.h"

/* One way to run a job. */
typedef struct {
    int64_t gpus; /* how many of `among`; 0 for the CPU device */
    zf_set among;
    int64_t host_bytes;
    double seconds; /* of the whole job; 0 if nothing is known */
    double price;   /* the shadow price of its type when the job arrived */
    int64_t mode;   /* a run that has begun can go on only in the same one */
} zf_claim;

/* The CPU device takes one job at a time, so it is handed out as if it were this GPU. */
#define ZF_CPU_SLOT ((zf_set)1 << (ZF_SET_SIZE - 1))

static inline zf_set zf_claim_slots(const zf_claim *claim) {
    return claim->gpus ? claim->among : ZF_CPU_SLOT;
}

static inline int64_t zf_claim_width(const zf_claim *claim) {
    return claim->gpus ? claim->gpus : 1;
}

/* One of a job's claims, met by these slots. With no slots it is nothing. */
typedef struct {
    int64_t claim;
    zf_set slots;
} zf_grant;

/* With more, a job would not fit its line of the ledger. */
enum { ZF_MOST_CLAIMS = 8 };

/* Longer estimates are cut to this, so that no sum of them is too large for the ledger. */
#define ZF_LONGEST_SECONDS 1e12

/* All times of day are on one clock, which may start anywhere. */
typedef struct {
    zf_claim claims[ZF_MOST_CLAIMS];
    int64_t claim_count;
    bool is_timed;  /* otherwise the claims' seconds serve only to compare them */
    bool is_ranked; /* the claims are best first, and it takes the first to come free */
    double arrival_seconds;
    double arrivals_per_second; /* of other jobs, as it was then */
    double due_seconds;         /* waiters are served in order of this */

    zf_grant held;
    double start_seconds;         /* since when it holds that */
    double left, left_at_seconds; /* the share of its work that is left, and as of when */

    bool is_elastic;        /* its owner will stop it when asked; it is timed, and not ranked */
    bool is_stopping;       /* it is saving, and will then give up what it holds, and wait */
    bool has_stopped;       /* so its next start is a restart */
    double restart_seconds; /* the time that a restart loses */
} zf_local_job;

/* The GPUs that a job holds. */
static inline zf_set zf_gpus_of(const zf_local_job *job) {
    return job->claims[job->held.claim].gpus ? job->held.slots : 0;
}

static inline bool zf_is_running(const zf_local_job *job) {
    return job->held.slots && !job->is_stopping;
}

/* How long a job would still take on one of its claims, with any restart that it needs. */
double zf_seconds_on(const zf_local_job *job, int64_t claim, double now_seconds);

/* The same on its fastest claim, with no restart. */
double zf_least_seconds(const zf_local_job *job, double now_seconds);

/* When a holder should end by its estimate, which may have passed. With none, that is its start. */
static inline double zf_estimated_end(const zf_local_job *job) {
    return job->is_timed ? job->left_at_seconds + job->left * job->claims[job->held.claim].seconds
                         : job->start_seconds;
}

/* Gives a job claims for the options that are worth having, at most ZF_MOST_CLAIMS, on a cluster of
 * one node. `origins` gets the option that each claim stands for. */
void zf_claim_options(zf_local_job *job, const zf_cluster *machine, const zf_run_option *options,
                      int64_t count, int64_t *origins);

/* Prices follow so many of the latest arrivals. */
enum { ZF_RECENT_JOBS = 64 };

/* Prices a newcomer's claims, and gives it its place in the order. `recent` are the arrivals before
 * it, oldest first, and `last_due_seconds` is the latest of the jobs that are waiting. */
void zf_admit(zf_local_job *job, const zf_cluster *machine, const zf_local_job *const *recent,
              int64_t count, double last_due_seconds, double now_seconds);

#endif
