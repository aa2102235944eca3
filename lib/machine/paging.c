#include "machine/paging.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "machine/limits.h"

void zf_paging_open(zf_paging_meter *meter, const char *root) {
    char *path = zf_limits_memory_pressure_path(root);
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
