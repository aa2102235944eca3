/* The file in which the users of a site record their jobs, so that all see the same prices. Any of
 * them can damage it, so only bounded numbers are taken from it. zf-plan-run(1) has its format. */
#ifndef ZF_SCHED_SLURM_HISTORY_H
#define ZF_SCHED_SLURM_HISTORY_H

#include "base/console.h"
#include "sched/slurm/policy.h"

enum { ZF_MOST_RECORDED_OPTIONS = 64 };

typedef struct {
    const char *path;
    const zf_cluster *cards; /* whose types are named as their cards */
    zf_console *console;
    int file;         /* open for writing, or -1 */
    zf_demand demand; /* over the types of `cards`, in seconds of the epoch */
    json_t *prices;   /* as they were read, with those of cards that this user does not see */
    zf_run_option options[ZF_REMEMBERED_JOBS][ZF_MOST_RECORDED_OPTIONS]; /* of `demand` */
} zf_site_history;

/* Reads a history, or gives NULL. A missing file is an empty one, and is made if it is to be
 * written. Damaged lines get a note; a file of another kind is refused and left alone. */
zf_site_history *zf_site_history_open(const char *path, const zf_cluster *cards, bool will_write,
                                      zf_console *console, zf_error *error);

/* Adds a job with the prices of `demand`. The job is queued by now, so a failure is only a note. */
void zf_site_history_record(zf_site_history *history, const zf_arrival *job);

void zf_site_history_close(zf_site_history *history);

#endif
