#include "layout/layout.h"

#include "layout/needs.h"

enum { LOGIT_MULTIPLE = 64 };

void zf_need(zf_layout *layout, zf_buffer_id id, const char *name, const char *part,
             zf_buffer_place place, int64_t count, int64_t item_bytes) {
    int64_t bytes = zf_multiply(count, item_bytes);
    layout->buffers[id] = (zf_buffer){name, part, place, bytes};
    int64_t *total = place == ZF_ON_DEVICE ? &layout->device_bytes : &layout->host_bytes;
    *total = zf_add(*total, bytes);
    if (place == ZF_ON_HOST_PINNED)
        layout->pinned_bytes = zf_add(layout->pinned_bytes, bytes);
}

static zf_partition partition_for(const zf_job *job, const zf_shape *shape,
                                  const zf_strategy *strategy) {
    zf_offload_mode mode = strategy->offload;
    double hot_share = mode == ZF_OFFLOAD_NONE;
    if (mode == ZF_OFFLOAD_ZENFLOW)
        hot_share = job->zenflow.topk_ratio;
    return zf_partition_of(shape, hot_share, mode != ZF_OFFLOAD_OPTIMIZER,
                           strategy->zero_stage > 0 ? strategy->dp : 1);
}

/* A prediction does not read the data, so it cannot know the number of classes. It is exact all the
 * same, because the buffers have room for a multiple of 64. */
static zf_shape with_room_for_classes(const zf_shape *shape) {
    zf_shape roomy = *shape;
    roomy.labels = zf_round_up(shape->labels, LOGIT_MULTIPLE);
    return roomy;
}

bool zf_layout_make(const zf_job *job, const zf_strategy *strategy, zf_layout *layout,
                    zf_error *error) {
    const zf_shape roomy = with_room_for_classes(&job->model.shape), *shape = &roomy;
    bool classifies = shape->head == ZF_CLASSIFIER_HEAD;
    int64_t head_columns = classifies ? shape->labels : shape->vocab;
    bool parks = strategy->offload == ZF_OFFLOAD_ZENFLOW && job->zenflow.offload_moments;
    zf_layout made = {
        .partition = partition_for(job, shape, strategy),
        .micro_batch_tokens = zf_multiply(strategy->micro_batch, job->seq_len),
        .micro_batches_per_pass = zf_divide_up(strategy->grad_accum, strategy->passes),
        .logit_stride = zf_round_up(head_columns, LOGIT_MULTIPLE),
        .device_planes = parks ? 1 : 3,
        .tied_parameters = zf_shape_shares_head(shape) ? shape->vocab * shape->hidden : 0,
        .head_parameters = head_columns * shape->hidden,
    };
    made.pass_tokens = zf_multiply(made.micro_batch_tokens, made.micro_batches_per_pass);
    made.step_tokens = zf_multiply(made.micro_batch_tokens, strategy->grad_accum);

    zf_lay_out_weights(&made, job, strategy);
    zf_lay_out_activations(&made, job, strategy);
    zf_lay_out_optimizer(&made, job, strategy);
    if (classifies) {
        zf_partition_free(&made.partition);
        made.partition = partition_for(job, &job->model.shape, strategy);
    }
    if (zf_add(made.device_bytes, made.host_bytes) == INT64_MAX) {
        zf_layout_free(&made);
        return zf_fail(error, ZF_BAD_INPUT,
                       "the job needs over 2^63 bytes; check seq_len and the batch sizes");
    }
    *layout = made;
    return true;
}

void zf_layout_free(zf_layout *layout) {
    zf_partition_free(&layout->partition);
}
