/* Which GPUs of a cluster a job gets. Real jobs and simulated ones are both placed here. */
#ifndef ZF_PLAN_PLACEMENT_H
#define ZF_PLAN_PLACEMENT_H

#include <jansson.h>

#include "base/integers.h"
#include "plan/cluster.h"

/* What a job asks of a cluster, and for how long. A job may have several options. */
typedef struct {
    zf_set types; /* each node gives GPUs of one of these; all nodes of the same, unless it mixes */
    bool mixes;   /* `seconds` is then at the pace of the slowest type */
    int64_t gpus;
    int64_t nodes;             /* which give `gpus` / `nodes` each; at most ZF_MOST_NODES */
    int64_t host_bytes, cores; /* for each GPU */
    double seconds;
} zf_run_option;

enum { ZF_MOST_NODES = 128 };

/* Whether so much memory and so many cores are enough for what an option asks of one node. */
static inline bool zf_node_has_room(const zf_run_option *option, int64_t host_bytes,
                                    int64_t cores) {
    int64_t gpus = option->nodes == 1 ? option->gpus : option->gpus / option->nodes;
    return zf_multiply(option->host_bytes, gpus) <= host_bytes &&
           zf_multiply(option->cores, gpus) <= cores;
}

/* The GPUs that a job gets from one pool. */
typedef struct {
    int64_t pool;
    zf_set gpus;
} zf_allocation;

typedef struct {
    int64_t count; /* one for each node */
    zf_allocation allocations[ZF_MOST_NODES];
} zf_placement;

/* Which `count` of a node's free GPUs a job takes. */
zf_set zf_pick_gpus(zf_set free_gpus, int64_t count);

/* Places an option on free GPUs by best fit: the fullest nodes that hold it, then the smallest
 * cards. An option that mixes takes one type all the same where it can. The time matters only
 * where GPUs are reserved. Says whether it fits. */
bool zf_place(const zf_cluster *cluster, const zf_run_option *option, double now_seconds,
              zf_placement *placement);

/* Says whether the option would fit if the cluster were idle. */
bool zf_can_ever_place(const zf_cluster *cluster, const zf_run_option *option);

/* As zf_place, but on the GPUs that are expected back first if it does not fit now. Gives the time
 * at which it can start: `now_seconds` or later, INFINITY if unknown, and NAN if it never fits. */
double zf_place_earliest(const zf_cluster *cluster, const zf_run_option *option, double now_seconds,
                         zf_placement *placement);

/* The same for an option that is known not to fit now. Where it cannot start by `latest_seconds`,
 * the answer may be NAN or any later time. */
double zf_place_later(const zf_cluster *cluster, const zf_run_option *option, double now_seconds,
                      double latest_seconds, zf_placement *placement);

/* Marks the GPUs, host memory and cores of a placement as taken, and as free again. */
void zf_cluster_take(zf_cluster *cluster, const zf_run_option *option,
                     const zf_allocation *allocations, double until_seconds);
void zf_cluster_release(zf_cluster *cluster, const zf_run_option *option,
                        const zf_allocation *allocations);

/* Promises GPUs to a job that is to start later. Until then they go only to jobs that end in time.
 */
void zf_cluster_reserve(zf_cluster *cluster, const zf_run_option *option,
                        const zf_allocation *allocations, double start_seconds);
void zf_cluster_drop_reservations(zf_cluster *cluster);

/* [{"node": "a1", "gpu": "Tesla T4", "gpus": [0, 1]}] */
json_t *zf_allocations_describe(const zf_cluster *cluster, const zf_allocation *allocations,
                                int64_t count);

#endif
