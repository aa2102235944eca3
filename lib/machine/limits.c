#include "machine/limits.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/file.h"
#include "base/integers.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"

/* A number in a kernel file: the one after the `key` that starts a line, past `skip` words. */
typedef struct {
    const char *file, *key;
    int skip;
} field;

typedef struct {
    const char *memory_controller, *cpu_controller; /* as /proc/self/cgroup names them */
    field limit, soft_limit, usage, active_cache, inactive_cache, quota, period;
} cgroup_version;

static const cgroup_version cgroup_versions[] = {
    {.memory_controller = "",
     .cpu_controller = "",
     .limit = {"memory.max", "", 0},
     .soft_limit = {"memory.high", "", 0},
     .usage = {"memory.current", "", 0},
     .active_cache = {"memory.stat", "active_file ", 0},
     .inactive_cache = {"memory.stat", "inactive_file ", 0},
     .quota = {"cpu.max", "", 0},
     .period = {"cpu.max", "", 1}},
    {.memory_controller = "memory",
     .cpu_controller = "cpu",
     .limit = {"memory.limit_in_bytes", "", 0},
     .usage = {"memory.usage_in_bytes", "", 0},
     .active_cache = {"memory.stat", "total_active_file ", 0},
     .inactive_cache = {"memory.stat", "total_inactive_file ", 0},
     .quota = {"cpu.cfs_quota_us", "", 0},
     .period = {"cpu.cfs_period_us", "", 0}},
};

static char *read_kernel_file(const char *folder, const char *name) {
    char *path = zf_format("%s/%s", folder, name);
    zf_bytes bytes = {0};
    zf_error ignored;
    bool found = zf_file_read(path, &bytes, &ignored);
    free(path);
    return found ? bytes.data : NULL;
}

/* Gives `otherwise` for a missing file or key, and for "max" and -1, which mean no limit. */
static int64_t read_field(const char *folder, field wanted, int64_t otherwise) {
    char *text = wanted.file ? read_kernel_file(folder, wanted.file) : NULL;
    int64_t number = otherwise;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        if (!zf_starts_with(line, wanted.key))
            continue;
        line += strlen(wanted.key);
        for (int i = 0; i < wanted.skip; i++)
            line += strcspn(line, " ");
        line += strspn(line, " \t");
        if (isdigit((unsigned char)*line))
            number = zf_multiply(strtoll(line, NULL, 10), zf_ends_with(line, " kB") ? 1024 : 1);
        break;
    }
    free(text);
    return number;
}

/* The process's place under `controller`, from lines such as "4:cpu,cpuacct:/a/b", or NULL. */
static char *cgroup_path(const char *root, const char *controller) {
    char *text = read_kernel_file(root, "proc/self/cgroup"), *path = NULL;
    for (char *rest = text, *line; !path && (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        for (const char *name; !path && line && (name = strsep(&controllers, ","));)
            if (strcmp(name, controller) == 0)
                path = zf_copy_text(line);
    }
    free(text);
    return path;
}

/* A container may be told a path that it cannot see. Its own cgroup is then the mount's root,
 * where the walk ends. */
static int64_t least_up_the_tree(const char *root, const char *controller,
                                 const cgroup_version *version,
                                 int64_t (*allowed)(const char *, const cgroup_version *)) {
    char *path = cgroup_path(root, controller);
    int64_t least = INT64_MAX;
    for (char *end = path ? strchr(path, '\0') : NULL; end; end = strrchr(path, '/')) {
        *end = '\0';
        char *folder = zf_format("%s/sys/fs/cgroup/%s%s", root, controller, path);
        least = zf_min(least, allowed(folder, version));
        free(folder);
    }
    free(path);
    return least;
}

static int64_t cgroup_room_bytes(const char *folder, const cgroup_version *version) {
    int64_t limit = zf_min(read_field(folder, version->limit, INT64_MAX),
                           read_field(folder, version->soft_limit, INT64_MAX));
    int64_t cache = zf_add(read_field(folder, version->active_cache, 0),
                           read_field(folder, version->inactive_cache, 0));
    return limit - zf_max(read_field(folder, version->usage, 0) - cache, 0);
}

static int64_t cgroup_quota_cores(const char *folder, const cgroup_version *version) {
    int64_t quota = read_field(folder, version->quota, 0);
    int64_t period = read_field(folder, version->period, 0);
    return quota > 0 && period > 0 ? zf_divide_up(quota, period) : INT64_MAX;
}

static int64_t process_room_bytes(const char *root, int resource, const char *usage_key) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > INT64_MAX)
        return INT64_MAX;
    return (int64_t)limit.rlim_cur - read_field(root, (field){"proc/self/status", usage_key, 0}, 0);
}

int64_t zf_limits_available_bytes(const char *root) {
    int64_t least = read_field(root, (field){"proc/meminfo", "MemAvailable:", 0}, INT64_MAX);
    for (int64_t i = 0; i < ZF_COUNT(cgroup_versions); i++) {
        const cgroup_version *version = &cgroup_versions[i];
        least = zf_min(
            least, least_up_the_tree(root, version->memory_controller, version, cgroup_room_bytes));
    }
    least = zf_min(least, process_room_bytes(root, RLIMIT_AS, "VmSize:"));
    least = zf_min(least, process_room_bytes(root, RLIMIT_DATA, "VmData:"));
    return zf_max(least, 0);
}

int64_t zf_limits_quota_cores(const char *root) {
    int64_t least = INT64_MAX;
    for (int64_t i = 0; i < ZF_COUNT(cgroup_versions); i++) {
        const cgroup_version *version = &cgroup_versions[i];
        least = zf_min(
            least, least_up_the_tree(root, version->cpu_controller, version, cgroup_quota_cores));
    }
    return least;
}

/* Paging */

/* The file that tells how long the cgroup, or else the machine, has waited for memory. It may not
 * exist. */
static char *pressure_path(const char *root) {
    char *group = cgroup_path(root, "");
    char *path = zf_format("%s/sys/fs/cgroup%s/memory.pressure", root, group ? group : "");
    free(group);
    if (zf_path_exists(path))
        return path;
    free(path);
    return zf_format("%s/proc/pressure/memory", root);
}

void zf_paging_open(zf_paging_meter *meter, const char *root) {
    char *path = pressure_path(root);
    *meter = (zf_paging_meter){.is_open = true, .pressure_file = open(path, O_RDONLY | O_CLOEXEC)};
    free(path);
    zf_paging_restart(meter);
}

static int64_t major_faults(void) {
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) == 0 ? usage.ru_majflt : 0;
}

/* The first line reads "some avg10=0.00 avg60=0.00 avg300=0.00 total=MICROSECONDS". */
static double pressure_seconds(const zf_paging_meter *meter) {
    static const char key[] = "total=";
    char text[128] = "";
    if (meter->pressure_file < 0 || pread(meter->pressure_file, text, sizeof text - 1, 0) <= 0)
        return 0;
    const char *total = strstr(text, key);
    return total ? (double)strtoll(total + strlen(key), NULL, 10) / 1e6 : 0;
}

void zf_paging_restart(zf_paging_meter *meter) {
    meter->before = (zf_paging){major_faults(), pressure_seconds(meter)};
}

zf_paging zf_paging_read(const zf_paging_meter *meter) {
    int64_t faults = meter->is_open ? major_faults() - meter->before.major_faults : 0;
    double seconds = faults > 0 ? pressure_seconds(meter) - meter->before.seconds : 0;
    return (zf_paging){faults, seconds > 0 ? seconds : 0};
}

void zf_paging_close(zf_paging_meter *meter) {
    if (meter->is_open && meter->pressure_file >= 0)
        close(meter->pressure_file);
    meter->is_open = false;
}
