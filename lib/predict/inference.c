#include "predict/inference.h"

#include "job/inference.h"

static bool fits(const zf_candidate *candidate, const zf_capacity *capacity) {
    int64_t shared = capacity->is_cpu || capacity->is_unified ? candidate->device_bytes : 0;
    return candidate->device_bytes <= capacity->device_bytes &&
           zf_add(candidate->host_bytes, shared) <= capacity->host_bytes;
}

bool zf_fit_inference(zf_job *job, const zf_capacity *capacity, zf_error *error) {
    zf_strategy *strategy = &job->strategy;
    int64_t most = job->global_batch;
    int64_t least = json_object_get(job->stated, "global_batch") ? most : 1;
    bool may_stream =
        !capacity->is_cpu && !capacity->is_unified && !json_object_get(job->stated, "offload");
    for (int64_t records = most;;) {
        zf_candidate tried;
        zf_set_inference_batch(job, records);
        if (!zf_estimate_memory(job, strategy, capacity->is_cpu, &tried, error))
            return false;
        if (fits(&tried, capacity))
            return true;
        if (records > least) {
            records /= 2;
        } else if (may_stream && !strategy->offload_parameters) {
            strategy->offload_parameters = true;
            strategy->zero_stage = zf_workable_stage(strategy);
            records = most;
        } else {
            zf_report_shortage(job, &tried, capacity, NULL, error);
            return zf_fail(error, ZF_NO_FIT, "the model does not fit %s: %s; try %s",
                           capacity->name, error->message,
                           records > 1 ? "a smaller --global-batch"
                                       : "--precision bf16, --quantize nf4 or a lower --seq-len");
        }
    }
}
