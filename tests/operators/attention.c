/* Attention's arrays, for the operator cases and for a reference. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "trial.h"

/* As zf_attention_op counts it. */
static int64_t workspace_bytes(const zf_attention_op *op, int64_t queries) {
    int64_t element = zf_dtype_bytes(op->type), q = op->heads * op->head_size,
            kv = op->kv_heads * op->head_size;
    int64_t scores = queries * op->heads * zf_divide_up(op->length, 8) * 8 * (8 + 2 * element);
    return op->sequences * (op->length * ((3 * q + 2 * kv) * element + 8 * kv) + scores) + 4096;
}

/* Three matrices, side by side in one or each on its own. */
static void make_qkv(trial *self, const zf_attention_op *op, int64_t tokens, agreement agrees,
                     void *qkv[3]) {
    static const char *const names[] = {"q", "k", "v"};
    bool side_by_side = op->q_stride > op->heads * op->head_size;
    for (int i = 0; i < 3; i++) {
        int64_t before = (op->heads + (i - 1) * op->kv_heads) * op->head_size;
        int64_t count = tokens * (i == 0 ? op->q_stride : i == 1 ? op->k_stride : op->v_stride);
        qkv[i] = side_by_side && i > 0 ? zf_element(qkv[0], op->type, before)
                                       : trial_array_of(self, names[i], op->type, count, 1, agrees);
    }
}

void trial_attention(trial *self, zf_attention_op op, int64_t queries, qkv_layout layout,
                     bool with_rope, bool with_sinks) {
    int64_t tokens = 0, q = op.heads * op.head_size, kv = op.kv_heads * op.head_size;
    for (int64_t i = 0; i < op.sequences; i++)
        tokens += op.lengths[i];
    op.q_stride = layout == SIDE_BY_SIDE ? q + 2 * kv : q;
    op.k_stride = layout == SIDE_BY_SIDE ? q + 2 * kv : kv;
    op.v_stride = layout == THREE_MATRICES ? kv : q + 2 * kv;
    op.workspace_bytes = workspace_bytes(&op, queries);
    /* The fused kernels take no skewed arrays. That trial gets the least workspace instead, with
     * which they cannot split a group. */
    if (op.fused && self->skew > 0) {
        self->skew = 0;
        op.workspace_bytes = tokens * op.heads * (int64_t)sizeof(float) + 256;
    }
    void *in[3], *d[3];
    make_qkv(self, &op, tokens, EXACT, in);
    make_qkv(self, &op, tokens, COMPOUND, d);
    op.q = in[0], op.k = in[1], op.v = in[2];
    op.out = trial_array_of(self, "out", op.type, tokens * q, 1, COMPOUND);
    op.logsumexp = trial_array_of(self, "logsumexp", ZF_FP32, tokens * op.heads, 1, ROUNDED);
    op.workspace = trial_workspace(self, op.workspace_bytes);
    const void *d_out = trial_array_of(self, "d_out", op.type, tokens * q, 1, EXACT);
    const float *table = with_rope ? trial_rotations(self, 11, op.head_size) : NULL;
    const int32_t *positions = with_rope ? trial_indices(self, tokens, 0, 11, false) : NULL;
    op.sinks = with_sinks ? trial_array_of(self, "sinks", op.type, op.heads, 1, EXACT) : NULL;
    if (op.dropout > 0)
        op.dropout_key = 77, op.records = trial_records(self, op.lengths, op.sequences);
    trial_run(self, &(zf_op){ZF_OP_attention, .as.attention = op});
    RUN(self, attention_backward, op, d_out, d[0], d[1], d[2], table, positions);
}

bool dump_attention(zf_device *device, int count, char **words) {
    enum { PATH, TYPE, HEADS, KV_HEADS, HEAD_SIZE, WINDOW, SCALE, LENGTHS };
    if (count <= LENGTHS || count > LENGTHS + ZF_MOST_SEQUENCES)
        return false;
    int32_t lengths[ZF_MOST_SEQUENCES];
    zf_attention_op op = {.type = strcmp(words[TYPE], "fp16") == 0 ? ZF_FP16 : ZF_BF16,
                          .sequences = count - LENGTHS,
                          .heads = strtol(words[HEADS], NULL, 10),
                          .kv_heads = strtol(words[KV_HEADS], NULL, 10),
                          .head_size = strtol(words[HEAD_SIZE], NULL, 10),
                          .window = strtol(words[WINDOW], NULL, 10),
                          .lengths = lengths,
                          .scale = strtof(words[SCALE], NULL),
                          .fused = strcmp(words[PATH], "fused") == 0};
    for (int64_t i = 0; i < op.sequences; i++) {
        lengths[i] = (int32_t)strtol(words[LENGTHS + i], NULL, 10);
        op.length = zf_max(op.length, lengths[i]);
    }
    trial self = {.title = "dump", .device = device, .random = zf_random_start(1, 0)};
    trial_attention(&self, op, 128, THREE_MATRICES, false, false);
    trial_finish(&self);
    for (const trial_array *array = self.arrays; array < self.arrays + self.array_count; array++)
        if (array->values)
            fwrite(array->values, sizeof(float), (size_t)array->count, stdout);
    trial_free(&self);
    return fflush(stdout) == 0;
}
