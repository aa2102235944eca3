#include "watchdog.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"

/* Joining probes every link and loads NCCL's kernels, which can honestly take a minute. */
enum { JOINING_TIMEOUTS = 5 };

/* Far below any working link: a third of one lane of PCIe 1.0, and of 100 Mbit Ethernet. */
static const double slowest_bus_bytes_per_second = 80e6, slowest_network_bytes_per_second = 4e6;

struct zf_watched {
    zf_watched *next;
    cudaEvent_t begun, finished;
    int64_t bytes;
    bool is_queued;
};

bool zf_nccl_watchdog_start(zf_nccl_watchdog *watchdog, zf_cuda_device *device, zf_group *group,
                            zf_error *error) {
    *watchdog = (zf_nccl_watchdog){device, group, .is_joining = true};
    return zf_parse_seconds(zf_getenv("ZF_COLLECTIVE_TIMEOUT", "30s"), &watchdog->timeout_seconds,
                            error) ||
           zf_fail_in(error, "ZF_COLLECTIVE_TIMEOUT");
}

static void free_list(zf_watched *list) {
    for (zf_watched *next; list; list = next) {
        next = list->next;
        if (list->begun)
            cudaEventDestroy(list->begun);
        if (list->finished)
            cudaEventDestroy(list->finished);
        free(list);
    }
}

void zf_nccl_watchdog_free(zf_nccl_watchdog *watchdog) {
    free_list(watchdog->oldest);
    free_list(watchdog->spare);
}

static zf_watched *take_spare(zf_nccl_watchdog *watchdog) {
    zf_watched *taken = watchdog->spare;
    if (taken) {
        watchdog->spare = taken->next;
        return taken;
    }
    taken = ZF_NEW(zf_watched, 1);
    ZF_CUDA_TRY(watchdog->device, cudaEventCreateWithFlags, &taken->begun, cudaEventDisableTiming);
    ZF_CUDA_TRY(watchdog->device, cudaEventCreateWithFlags, &taken->finished,
                cudaEventDisableTiming);
    return taken;
}

void zf_nccl_watchdog_before(zf_nccl_watchdog *watchdog, zf_stream stream, int64_t bytes) {
    zf_watched *added = take_spare(watchdog);
    *added = (zf_watched){.begun = added->begun, .finished = added->finished, .bytes = bytes};
    *(watchdog->oldest ? &watchdog->newest->next : &watchdog->oldest) = added;
    watchdog->newest = added;
    ZF_CUDA_TRY(watchdog->device, cudaEventRecord, added->begun, watchdog->device->streams[stream]);
}

void zf_nccl_watchdog_after(zf_nccl_watchdog *watchdog, zf_stream stream) {
    zf_cuda_device *device = watchdog->device;
    ZF_CUDA_TRY(device, cudaEventRecord, watchdog->newest->finished, device->streams[stream]);
    watchdog->newest->is_queued = !zf_cuda_has_failed(device);
}

/* A card that has faulted is the issuing thread's to report, so its events count as past. */
static bool is_past(cudaEvent_t event) {
    return cudaEventQuery(event) != cudaErrorNotReady;
}

static void retire_finished(zf_nccl_watchdog *watchdog) {
    for (zf_watched *done;
         (done = watchdog->oldest) && done->is_queued && is_past(done->finished);) {
        watchdog->oldest = done->next;
        done->next = watchdog->spare;
        watchdog->spare = done;
        watchdog->finished++;
        watchdog->running_seconds = 0;
    }
}

static bool spans_nodes(const zf_group *group) {
    return zf_group_local_ranks(group) < zf_group_ranks(group);
}

/* An all-reduce sends its bytes twice. */
static double allowed_seconds(const zf_nccl_watchdog *watchdog, const zf_watched *collective) {
    double rate = spans_nodes(watchdog->group) ? slowest_network_bytes_per_second
                                               : slowest_bus_bytes_per_second;
    return watchdog->timeout_seconds + 2 * (double)collective->bytes / rate;
}

static bool check_deadline(const zf_nccl_watchdog *watchdog, const char *what, double seconds,
                           double allowed, zf_error *error) {
    return watchdog->timeout_seconds == 0 || seconds <= allowed ||
           zf_fail(error, ZF_FAILED,
                   "NCCL hangs: %s is not done %.0f s after all %d ranks began it. The usual "
                   "cause is PCI ACS or an IOMMU, which blocks copies between cards: turn it off, "
                   "or set NCCL_P2P_DISABLE=1.%s If it is only slow, raise ZF_COLLECTIVE_TIMEOUT",
                   what, seconds, zf_group_ranks(watchdog->group),
                   spans_nodes(watchdog->group)
                       ? " Between nodes, check the firewall and NCCL_SOCKET_IFNAME."
                       : "");
}

bool zf_nccl_watchdog_tick(zf_nccl_watchdog *watchdog, double seconds, zf_error *error) {
    retire_finished(watchdog);
    const zf_watched *oldest = watchdog->oldest;
    bool is_running = oldest && oldest->is_queued && is_past(oldest->begun);
    int64_t begun = watchdog->finished + is_running;
    if (zf_group_share_progress(watchdog->group, begun) == begun && is_running) {
        watchdog->running_seconds += seconds;
        return check_deadline(watchdog, "a collective", watchdog->running_seconds,
                              allowed_seconds(watchdog, oldest), error);
    }
    watchdog->joining_seconds += watchdog->is_joining ? seconds : 0;
    return check_deadline(watchdog, "joining", watchdog->joining_seconds,
                          JOINING_TIMEOUTS * watchdog->timeout_seconds, error);
}
