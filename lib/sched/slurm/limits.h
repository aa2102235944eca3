/* The limits that one job can be over by itself. Slurm accepts most such jobs, even under
 * `sbatch --test-only`, and then keeps them pending for ever. */
#ifndef ZF_SCHED_SLURM_LIMITS_H
#define ZF_SCHED_SLURM_LIMITS_H

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"

/* What Slurm's accounting holds on this user. Starts as {0}, which limits nothing. */
typedef struct {
    char *account, *qos;  /* the job's; `qos` is NULL for the association's default */
    json_t *qos_by_name;  /* each row is an object of sacctmgr's fields */
    json_t *accounts;     /* the accounts' own associations, by name */
    json_t *associations; /* the user's in `account`, by partition; "" stands for any */
} zf_accounting;

/* `account` and `qos` are those that the job names, or NULL. To be freed after a failure too. */
bool zf_accounting_read(const char *cluster, const char *account, const char *qos,
                        zf_accounting *accounting, zf_error *error);
void zf_accounting_free(zf_accounting *accounting);

/* False only if the partition, as scontrol's line has it, is known to bar the account or QOS. */
bool zf_accounting_admits(const zf_accounting *accounting, const char *partition_line);

/* Each object has an amount under a resource's name: "cpu", "mem" in bytes, "node", "gres/gpu" or
 * "gres/gpu:TYPE". */
typedef struct {
    json_t *a_node, *a_job, *least_a_job;
    json_t *minutes;    /* of the amount times the time limit */
    double seconds;     /* or INFINITY */
    double bytes_a_cpu; /* or INFINITY; Slurm adds CPUs to a job that asks for more */
} zf_slurm_limits;

/* The limits of a partition and of the site's configuration, both as lines of KEY=VALUE, and of
 * the QOS and association that a job would have there. */
zf_slurm_limits zf_slurm_limits_of(const char *partition_line, const char *config_line,
                                   const zf_accounting *accounting);
void zf_slurm_limits_free(zf_slurm_limits *limits);

/* The most of a resource that a job may ask of each of its nodes, or INFINITY. */
double zf_slurm_most(const zf_slurm_limits *limits, const char *resource, int64_t nodes);

/* Checks what a job asks of each node, and lowers `seconds` to the longest that it may have it. */
bool zf_slurm_allows(const zf_slurm_limits *limits, const char *resource, int64_t amount,
                     int64_t nodes, double *seconds, zf_error *error);

#endif
