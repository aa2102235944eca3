#include "job/inference.h"

#include <inttypes.h>

#include "base/integers.h"
#include "base/json.h"

enum {
    MICRO_BATCH_TOKENS = 2048, /* enough for a GEMM to be bound by arithmetic on any device */
    SCORED_TOKENS = 1 << 16,   /* between two waits for the device, and to hide streamed weights */
    SAMPLED_SEQUENCES = 64,
};

static bool is_stated(const zf_job *job, const char *key) {
    return json_object_get(job->stated, key) != NULL;
}

int64_t zf_usual_inference_batch(const zf_job *job) {
    int64_t records = 1;
    while (2 * records * job->seq_len <= SCORED_TOKENS)
        records *= 2;
    return job->inference == ZF_SAMPLING ? SAMPLED_SEQUENCES : records;
}

/* Resident weights cost nothing to go over again, so each pass holds one micro-batch. */
void zf_set_inference_batch(zf_job *job, int64_t records) {
    zf_strategy *strategy = &job->strategy;
    int64_t most = is_stated(job, "micro_batch") ? zf_integer_at(job->stated, "micro_batch")
                                                 : MICRO_BATCH_TOKENS / job->seq_len;
    job->global_batch = records;
    strategy->micro_batch = zf_largest_divisor(records, zf_max(most, 1));
    strategy->grad_accum = records / strategy->micro_batch;
    strategy->passes = strategy->offload_parameters ? 1 : strategy->grad_accum;
}

/* As in transformers, a model runs in the type that it was saved in, and one that names none is in
 * fp32. A built-in name has no config yet. */
static zf_dtype stored_type(const zf_model *model) {
    const char *name = zf_string_at(model->config, "dtype");
    name = name ? name : zf_text_at(model->config, "torch_dtype");
    if (!model->folder || zf_is_one_of(name, "bfloat16"))
        return ZF_BF16;
    return zf_is_one_of(name, "float16") ? ZF_FP16 : ZF_FP32;
}

bool zf_settle_inference(zf_job *job, zf_error *error) {
    zf_strategy *strategy = &job->strategy;
    if (job->engine != ZF_ENGINE_ZF)
        return zf_refuse(error, "inference: only the zf engine is sized for it; remove the key");
    if (strategy->dp > 1)
        return zf_refuse(error,
                         "inference runs on one device, and the job has %" PRId64
                         " ranks; give each device a part of the data",
                         strategy->dp);
    strategy->offload = ZF_OFFLOAD_NONE; /* there is no optimizer, and nothing is saved */
    strategy->offload_activations = strategy->offload_to_nvme = false;
    job->open = (zf_open_choices){0};
    if (!is_stated(job, "precision") && !is_stated(job, "config"))
        job->precision = stored_type(&job->model);
    zf_set_inference_batch(job, is_stated(job, "global_batch") ? job->global_batch
                                                               : zf_usual_inference_batch(job));
    return true;
}
