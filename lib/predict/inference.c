#include "predict/inference.h"

#include "job/inference.h"

static bool fits(const zf_job *job, const zf_capacity *capacity) {
    zf_candidate needs;
    if (!zf_estimate_memory(job, &job->strategy, capacity->is_cpu, &needs, &(zf_error){0}))
        return false;
    int64_t shared = capacity->is_cpu || capacity->is_unified ? needs.device_bytes : 0;
    return needs.device_bytes <= capacity->device_bytes &&
           zf_add(needs.host_bytes, shared) <= capacity->host_bytes;
}

static bool halve_until_it_fits(zf_job *job, int64_t records, const zf_capacity *capacity) {
    for (;; records /= 2) {
        zf_set_inference_batch(job, records);
        if (fits(job, capacity))
            return true;
        if (records == 1 || json_object_get(job->stated, "global_batch"))
            return false;
    }
}

void zf_shrink_inference(zf_job *job, const zf_capacity *capacity) {
    int64_t records = job->global_batch;
    if (halve_until_it_fits(job, records, capacity) || capacity->is_cpu || capacity->is_unified ||
        json_object_get(job->stated, "offload"))
        return;
    job->strategy.offload_parameters = true;
    job->strategy.zero_stage = zf_workable_stage(&job->strategy);
    halve_until_it_fits(job, records, capacity);
}
