/* Processes, named so that a reused id is not mistaken for them. */
#ifndef ZF_SCHED_LOCAL_PROCESS_H
#define ZF_SCHED_LOCAL_PROCESS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int64_t pid;
    int64_t start_ticks; /* since boot */
} zf_process;

zf_process zf_process_of(int64_t pid);

/* A zombie has ended. One that /proc hides from this user runs for as long as its id is in use. */
bool zf_process_runs(zf_process process);

bool zf_process_is_suspended(zf_process process);

/* Lists at most `most` of this process's running children that are no older than `oldest`. */
int64_t zf_process_children(zf_process oldest, zf_process *children, int64_t most);

/* The time that all processes of a machine share, and that a reboot does not reset. */
double zf_epoch_seconds(void);

/* Differs from one boot of a machine to the next, and between machines. */
typedef struct {
    char text[40];
} zf_boot_id;

zf_boot_id zf_this_boot(void);

#endif
