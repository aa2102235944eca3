/* What Linux lets this process use, and how it pages, read from /proc and from cgroups of either
 * version. `root` is put before every path: "" for the live system. A limit that cannot be read
 * does not bind. */
#ifndef ZF_MACHINE_LIMITS_H
#define ZF_MACHINE_LIMITS_H

#include <stdbool.h>
#include <stdint.h>

/* What can be allocated now without swapping: the least that the machine, the process's cgroup and
 * those above it, RLIMIT_AS and RLIMIT_DATA leave. File cache counts as available, since the kernel
 * gives it up on demand. */
int64_t zf_limits_available_bytes(const char *root);

/* The tightest CPU quota in cores, rounded up, or INT64_MAX. */
int64_t zf_limits_quota_cores(const char *root);

/* How much the system has paged this process's memory back in. */
typedef struct {
    int64_t major_faults;
    double seconds; /* in which a task waited for memory; 0 where the kernel does not say */
} zf_paging;

/* A meter that is {0} counts nothing. */
typedef struct {
    bool is_open;
    int pressure_file; /* or -1 */
    zf_paging before;
} zf_paging_meter;

void zf_paging_open(zf_paging_meter *meter, const char *root);
void zf_paging_restart(zf_paging_meter *meter);

/* What was paged since the restart. The kernel times the whole control group, or else the whole
 * machine, so its time is counted only if this process had a major fault. */
zf_paging zf_paging_read(const zf_paging_meter *meter);

void zf_paging_close(zf_paging_meter *meter);

#endif
