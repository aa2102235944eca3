/* What Linux lets this process use, read from /proc and from cgroups of either version. `root` is
 * put before every path: "" for the live system. A limit that cannot be read does not bind. */
#ifndef ZF_MACHINE_LIMITS_H
#define ZF_MACHINE_LIMITS_H

#include <stdint.h>

/* The least that the machine, the process's cgroup and those above it, RLIMIT_AS and RLIMIT_DATA
 * leave. File cache counts as available, since the kernel gives it up on demand. */
int64_t zf_limits_available_bytes(const char *root);

/* The tightest CPU quota in cores, rounded up, or INT64_MAX. */
int64_t zf_limits_quota_cores(const char *root);

/* The file that tells how long the cgroup, or else the machine, has waited for memory. It may not
 * exist. The caller frees the name. */
char *zf_limits_memory_pressure_path(const char *root);

#endif
