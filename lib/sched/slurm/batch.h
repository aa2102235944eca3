/* A request as a batch script. Names, paths and the command's words are quoted, so none is ever
 * interpreted. */
#ifndef ZF_SCHED_SLURM_BATCH_H
#define ZF_SCHED_SLURM_BATCH_H

#include "sched/slurm/request.h"

typedef struct {
    const char *name;
    const char *folder; /* the working directory, where the log goes too */
    const char *account, *qos, *reservation, *constraint, *comment; /* any may be NULL */
    int64_t nice;
    const json_t *words;     /* the command, an array */
    const json_t *variables; /* an object of strings; the command reads ZF_PLAN's */
    bool is_trainer; /* across nodes it runs as an MPI rank for each GPU; it takes --resume */
    bool requeues;   /* on SIGUSR1 it saves and exits with ZF_STOPPED */
} zf_sbatch_job;

typedef struct {
    json_t *options; /* an object: sbatch's long options, with their values or true */
    char *script;
} zf_sbatch;

/* Fails unless the log can be written there, since Slurm would drop the job silently. */
bool zf_sbatch_check_folder(const char *folder, zf_error *error);

zf_sbatch zf_sbatch_write(const zf_site *site, const zf_slurm_request *request,
                          const zf_sbatch_job *job);
void zf_sbatch_free(zf_sbatch *batch);

/* The caller frees it. */
char *zf_sbatch_log(const char *folder, int64_t id);

#endif
