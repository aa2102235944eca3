/* Which card a node's GRES type is. Slurm knows only the name that the site gave it. */
#ifndef ZF_SCHED_SLURM_CARDS_H
#define ZF_SCHED_SLURM_CARDS_H

#include "sched/slurm/node.h"

/* Reads a --gpu-map file, all of whose cards are in the catalog. */
json_t *zf_gpu_map_read(const char *path, const zf_catalog *catalog, zf_error *error);

/* Asks the map, which may be NULL, then the type's name, then that with the node's features. */
const zf_gpu *zf_slurm_card(const zf_catalog *catalog, json_t *map, const zf_slurm_node *node,
                            const char *type, zf_error *error);

#endif
