/* A live Slurm cluster, read through its commands. */
#ifndef ZF_SCHED_SLURM_SITE_H
#define ZF_SCHED_SLURM_SITE_H

#include "base/console.h"
#include "sched/slurm/node.h"

typedef struct {
    const zf_catalog *catalog;
    const char *gpu_map;    /* a file, or NULL */
    const char *partitions; /* "a,b"; NULL for $SBATCH_PARTITION, or else all that are up */
} zf_site_options;

typedef struct {
    char *name;
    bool is_wanted, is_default;
    double most_seconds; /* or INFINITY */
    zf_gpu_pool *pools;  /* those of the cluster that it has */
    int64_t pool_count, pool_capacity;
} zf_slurm_partition;

typedef struct {
    /* The known cards of the wanted partitions' working nodes. A type's name is its GRES type, and
     * a GPU is busy until the jobs that run on it or queue for it reach their time limits. */
    zf_cluster cluster;
    int64_t cpus_a_core[ZF_SET_SIZE]; /* for each type */

    zf_slurm_partition *partitions;
    zf_slurm_node *nodes; /* all that have GPUs */
    int64_t partition_count, node_count;
    json_t *comments; /* this user's unfinished jobs' ids, each under the job's comment */
} zf_site;

/* A note names each type of GPU that is left out. With none left, the error is ZF_NO_FIT. The
 * catalog must outlive the site, which is to be freed after a failure too. */
bool zf_site_read(const zf_site_options *options, zf_console *console, zf_site *site,
                  zf_error *error);
void zf_site_free(zf_site *site);

/* The cluster as one partition sees it. It shares the site's nodes, and is not to be freed. */
zf_cluster zf_site_view(const zf_site *site, const zf_slurm_partition *partition);

/* The nodes of a partition on which asking for this type's GRES could bring another card, as
 * "a,b"; or NULL. The caller frees it. */
char *zf_site_lookalikes(const zf_site *site, const zf_slurm_partition *partition,
                         const zf_gpu_type *type);

#endif
