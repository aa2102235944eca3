/* Nodes, their GPUs, and which of them are free. zf-hardware(5) describes the file. */
#ifndef ZF_PLAN_CLUSTER_H
#define ZF_PLAN_CLUSTER_H

#include "base/json.h"
#include "machine/machine.h"
#include "predict/rates.h"

/* Bit i stands for a node's GPU i, or for a cluster's type i. */
typedef uint64_t zf_set;
enum { ZF_SET_SIZE = 64 };

static inline zf_set zf_set_of(int64_t member) {
    return (zf_set)1 << member;
}

static inline int64_t zf_set_count(zf_set set) {
    /* Without a flag for the processor, the builtin is a call. */
    set -= set >> 1 & 0x5555555555555555U;
    set = (set & 0x3333333333333333U) + (set >> 2 & 0x3333333333333333U);
    return (int64_t)(((set + (set >> 4)) & 0x0f0f0f0f0f0f0f0fU) * 0x0101010101010101U >> 56);
}

/* The lowest member of a set that has one: `for (; set; set &= set - 1) use(zf_set_first(set));` */
static inline int64_t zf_set_first(zf_set set) {
    return __builtin_ctzll(set);
}

/* Its `count` lowest members, or all if it has fewer. */
static inline zf_set zf_set_lowest(zf_set set, int64_t count) {
    zf_set rest = set;
    for (; rest && count > 0; count--)
        rest &= rest - 1;
    return set & ~rest;
}

/* [0, 2] */
json_t *zf_set_describe(zf_set set);

/* GPUs that a job cannot tell apart: one card, with one size and the same links. */
typedef struct {
    char *name; /* as its source spells it */
    /* The catalog's row, with the source's corrections. `card.name` is NULL where `name` is only a
     * label, which is enough for a trace with known run times and for nothing else. */
    zf_gpu card;
    double pcie_bytes_per_second;    /* each GPU's, in one direction; 0 for the usual */
    double network_bytes_per_second; /* the whole node's, in one direction; 0 for the usual */
} zf_gpu_type;

/* Host memory and cores that the source does not state are this, and never bind. */
#define ZF_UNSTATED (INT64_MAX / 2)

typedef struct {
    char *name;
    int64_t host_bytes, free_host_bytes;
    int64_t cores, free_cores;
    double price_per_hour; /* of the whole node, or NAN */
    zf_set gpus, free_gpus;
    /* GPUs that are promised to waiting jobs. A free one may be used until the first falls due. */
    zf_set reserved_gpus;
    double reserved_from_seconds;
    /* When each busy GPU is expected back, or INFINITY. On live machines, now is time 0. */
    double busy_until_seconds[ZF_SET_SIZE];
    double reserved_until_seconds[ZF_SET_SIZE];
} zf_cluster_node;

/* The GPUs of one type in one node. */
typedef struct {
    int64_t node, type;
    zf_set gpus;
    int64_t others_after; /* so many of the next pools are known to be of other types */
} zf_gpu_pool;

/* Starts as {0}. */
typedef struct {
    zf_gpu_type types[ZF_SET_SIZE];
    zf_cluster_node *nodes;
    zf_gpu_pool *pools;
    int64_t type_count, node_count, pool_count;
    int64_t node_capacity, pool_capacity;
} zf_cluster;

/* Adds an idle node with no GPUs and no price. The pointer holds until the next node is added. */
zf_cluster_node *zf_cluster_add_node(zf_cluster *cluster, const char *name, int64_t host_bytes,
                                     int64_t cores);

/* Gives the newest node these GPUs, all free. `type` is copied, or merged with an equal one. */
bool zf_cluster_add_gpus(zf_cluster *cluster, const zf_gpu_type *type, zf_set gpus,
                         zf_error *error);

/* Lets searches for a type step over the others. The list of pools may not change afterwards. */
void zf_cluster_link_pools(zf_cluster *cluster);

void zf_node_mark_busy(zf_cluster_node *node, zf_set gpus, double until_seconds);

/* Whether a GPU that the catalog cannot name is an error, or becomes a label. */
typedef enum { ZF_CARDS_ONLY, ZF_LABELS_ALLOWED } zf_naming;

/* Reads a cluster file. The catalog must outlive the cluster. On failure `cluster` is untouched. */
bool zf_cluster_read(const char *path, const zf_catalog *catalog, zf_naming naming,
                     zf_cluster *cluster, zf_error *error);

void zf_cluster_free(zf_cluster *cluster);

/* The catalog's name for the card, or else the label. */
const char *zf_type_name(const zf_gpu_type *type);

/* How many GPUs of these types the cluster has, free or not. */
int64_t zf_cluster_gpus(const zf_cluster *cluster, zf_set types);

/* The node of a pool as the step-time model sees it. It points into `cluster`. */
zf_node zf_gpu_pool_node(const zf_cluster *cluster, const zf_gpu_pool *pool);

/* The types that the cluster itself calls so, and those that are this card, which may be NULL. */
zf_set zf_types_spelt(const zf_cluster *cluster, const char *name);
zf_set zf_types_of_card(const zf_cluster *cluster, const zf_gpu *card);

/* The types that --gpu's array of names allows, or all for NULL. Each type must have a card. */
bool zf_allowed_types(const json_t *names, const zf_cluster *cluster, const zf_catalog *catalog,
                      zf_set *types, zf_error *error);

typedef enum {
    ZF_WHOLE_CARDS, /* for a job that will wait its turn */
    ZF_FREE_MEMORY, /* a card has what is free now, and counts as busy if much is not */
} zf_card_view;

bool zf_gpu_is_in_use(const zf_machine_gpu *gpu);

/* A machine as a cluster of one node, whose GPU numbers are nvidia-smi's. The cluster points into
 * the machine and the catalog, and is to be freed after a failure too. */
bool zf_machine_cluster(const zf_machine *machine, const zf_catalog *catalog, zf_card_view view,
                        zf_cluster *cluster, zf_error *error);

#endif
