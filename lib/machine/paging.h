/* How much the system has paged this process's memory back in. */
#ifndef ZF_MACHINE_PAGING_H
#define ZF_MACHINE_PAGING_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int64_t major_faults;
    double seconds; /* in which a task waited for memory; 0 where the kernel does not say */
} zf_paging;

/* One of zeros counts nothing. */
typedef struct {
    bool is_open;
    int pressure_file; /* or -1 */
    zf_paging before;
} zf_paging_meter;

/* `root` is put before the paths under /proc and /sys. */
void zf_paging_open(zf_paging_meter *meter, const char *root);

void zf_paging_restart(zf_paging_meter *meter);

/* What was paged since the restart. The kernel times the whole control group, or else the whole
 * machine, so its time is counted only if this process had a major fault. */
zf_paging zf_paging_read(const zf_paging_meter *meter);

void zf_paging_close(zf_paging_meter *meter);

#endif
