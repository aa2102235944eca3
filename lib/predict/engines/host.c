#include "predict/engines/host.h"

#include <math.h>
#include <string.h>

#include "base/integers.h"

int64_t zf_whole_bytes(double bytes) {
    return bytes < 0x1p62 ? llround(fmax(0, bytes)) : INT64_MAX;
}

void zf_host_add(zf_host_estimate *host, const char *name, double bytes) {
    int64_t whole = zf_whole_bytes(bytes), i = 0;
    if (whole == 0)
        return;
    while (i < host->part_count && strcmp(host->parts[i].name, name) != 0)
        i++;
    ZF_REQUIRE(i < ZF_MOST_HOST_PARTS);
    host->part_count = zf_max(host->part_count, i + 1);
    host->parts[i].name = name;
    host->parts[i].bytes = zf_add(host->parts[i].bytes, whole);
    host->total_bytes = zf_add(host->total_bytes, whole);
}

double zf_pinned_block(double bytes) {
    return bytes < 1 ? 0 : exp2(ceil(log2(bytes)));
}

void zf_host_add_pinned(zf_host_estimate *host, const char *name, double bytes,
                        double block_bytes) {
    if (bytes <= 0)
        return;
    double rounded = bytes * zf_pinned_block(block_bytes) / block_bytes;
    zf_host_add(host, name, rounded);
    host->pinned_bytes = zf_add(host->pinned_bytes, zf_whole_bytes(rounded));
}

void zf_host_add_process(zf_host_estimate *host, double bytes) {
    zf_host_add(host, "model while loading", bytes - (double)host->total_bytes);
    zf_host_add(host, "python", ZF_PYTHON_BYTES);
}
