/* The machine whose GPUs the ledger hands out: the live one, or a cluster file's. */
#ifndef ZF_SCHED_LOCAL_NODE_H
#define ZF_SCHED_LOCAL_NODE_H

#include "machine/machine.h"
#include "sched/local/ledger.h"

typedef struct {
    zf_ledger ledger;
    zf_cluster cluster;  /* of one node, whose host memory includes what the holders have */
    zf_machine *machine; /* NULL with a cluster file */
    zf_set foreign;      /* GPUs that are in use, and by no job of the ledger */
    /* The free memory on each of those; 0 for one that a cluster file calls busy. */
    int64_t left_bytes[ZF_SET_SIZE];
} zf_local_node;

/* Each may be NULL. */
typedef struct {
    const char *cluster_path, *node, *ledger_path;
} zf_local_sources;

/* Reads the ledger too, and leaves it unlocked. It is to be closed after a failure too. */
bool zf_local_node_open(zf_local_node *local, zf_local_sources names, const zf_catalog *catalog,
                        bool writes, zf_console *console, zf_error *error);
void zf_local_node_close(zf_local_node *local);

/* Asks the driver and the ledger afresh which GPUs are foreign. Only for the live machine. */
bool zf_local_node_refresh(zf_local_node *local, zf_error *error);

/* Makes CUDA show these GPUs, and no others, to this process's children. */
void zf_set_visible_gpus(const zf_local_node *local, zf_set gpus);

#endif
