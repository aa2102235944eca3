/* A live Slurm cluster, read through its commands. */
#ifndef ZF_SCHED_SLURM_SITE_H
#define ZF_SCHED_SLURM_SITE_H

#include "base/console.h"
#include "sched/slurm/jobs.h"
#include "sched/slurm/limits.h"
#include "sched/slurm/node.h"

typedef struct {
    const zf_catalog *catalog;
    const char *gpu_map; /* a file, or NULL */

    /* As sbatch takes them. NULL stands for its variable, such as SBATCH_PARTITION, if that is set.
     */
    const char *partitions, *account, *qos, *reservation, *constraint;
} zf_site_options;

typedef struct {
    char *name;
    bool is_wanted; /* it is named; or none is, and it is up and open to the user */
    bool is_named, is_default;
    bool cancels; /* a job that is pre-empted there is not queued again */
    zf_slurm_limits limits;
    int64_t nodes, cpus;
    double queued_seconds; /* the most that `sbatch --test-only` adds for its pending jobs */
    zf_gpu_pool *pools;    /* those of the cluster that it has */
    int64_t pool_count, pool_capacity;
} zf_slurm_partition;

typedef struct {
    /* The known cards of the nodes that the job may use. A type's name is its GRES type, and a GPU
     * is busy until the jobs that run on it, or are ahead in the queue for it, should end. */
    zf_cluster cluster;
    int64_t cpus_a_core[ZF_SET_SIZE]; /* for each type */

    /* The cluster's nodes with only the running jobs, and when each is booted and open. */
    zf_cluster_node *as_expected, *at_the_limits;
    double *ready_seconds;

    zf_slurm_partition *partitions;
    zf_slurm_node *nodes; /* all that have GPUs */
    int64_t partition_count, node_count;
    zf_slurm_jobs jobs;

    const char *reservation;       /* or NULL */
    double reserved_until_seconds; /* from now, or INFINITY */
    bool reservation_recurs;

    /* A pending job gains so much priority a second, for so long. Both are 0 if it gains none. */
    double nice_a_second, max_age_seconds;
} zf_site;

/* A note names each type of GPU that is left out. With none left, the error is ZF_NO_FIT. The
 * options must outlive the site, which is to be freed after a failure too. */
bool zf_site_read(const zf_site_options *options, zf_console *console, zf_site *site,
                  zf_error *error);
void zf_site_free(zf_site *site);

/* Sets the cluster's times as a job sees them that yields for so long. They start as for 0. */
void zf_site_forecast(zf_site *site, double yield_seconds);

/* Adds up the pending jobs for each type. One that would take any of several counts a part for
 * each. */
void zf_site_count_waiting(const zf_site *site, double *waiting);

/* The id of this user's unfinished job with such an item in its comment, or NULL. */
const char *zf_site_own_job(const zf_site *site, const char *comment_item);

/* Fills `cards`, which starts as {0}, with the known cards of all working nodes, whichever the job
 * may use. A type's name is its card's. */
bool zf_site_cards(const zf_site *site, zf_cluster *cards, zf_error *error);

/* The cluster as one partition sees it. It shares the site's nodes, and is not to be freed. */
zf_cluster zf_site_view(const zf_site *site, const zf_slurm_partition *partition);

/* The nodes of a partition on which asking for this type's GRES could bring another card, as
 * "a,b"; or NULL. The caller frees it. */
char *zf_site_lookalikes(const zf_site *site, const zf_slurm_partition *partition,
                         const zf_gpu_type *type);

#endif
