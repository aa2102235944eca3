/* A node as `scontrol --details --oneliner show nodes` describes it. */
#ifndef ZF_SCHED_SLURM_NODE_H
#define ZF_SCHED_SLURM_NODE_H

#include "plan/cluster.h"

/* A node's GPUs of one GRES type. */
typedef struct {
    char *type; /* empty if they have none */
    zf_set gpus;
    const zf_gpu *card; /* NULL until it is found */
} zf_slurm_gpus;

enum { ZF_MOST_NODE_TYPES = 8 };

typedef struct {
    char *name, *partitions, *features;
    bool takes_jobs;  /* now, or when its present ones end */
    bool is_reserved; /* only those of a reservation, that is */
    bool is_off;      /* Slurm must boot it first */
    bool is_blocked;  /* a job on another node has its block to itself */
    int64_t cpus, busy_cpus, cpus_a_core;
    int64_t host_bytes, busy_host_bytes;
    zf_slurm_gpus kinds[ZF_MOST_NODE_TYPES];
    int64_t kind_count;
    zf_set busy_gpus; /* whole, or by even one shard */
} zf_slurm_node;

/* The node is to be freed after a failure too. */
bool zf_slurm_node_read(const char *line, zf_slurm_node *node, zf_error *error);
void zf_slurm_node_free(zf_slurm_node *node);

/* Its GPUs of a GRES type, or all of them for "". */
zf_set zf_slurm_node_gpus(const zf_slurm_node *node, const char *type);

/* Reads a --gpu-map file, all of whose cards are in the catalog. */
json_t *zf_gpu_map_read(const char *path, const zf_catalog *catalog, zf_error *error);

/* Asks the map, which may be NULL, then the type's name, then that with the node's features. */
const zf_gpu *zf_slurm_card(const zf_catalog *catalog, json_t *map, const zf_slurm_node *node,
                            const char *type, zf_error *error);

#endif
