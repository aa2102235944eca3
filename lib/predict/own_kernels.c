/* This follows lib/train/ launch by launch. The stand-ins count what that really does, and
 * tests/cli/cuda_counts.bats compares. */
#include "predict/own_kernels.h"

#include <math.h>

#include "base/memory.h"
#include "layout/layout.h"
#include "machine/catalog.h"

enum { WORD = 4 };

typedef struct {
    const zf_shape *shape;
    const zf_kernel_rates *rates;
    double tokens, number; /* of a micro-batch; and the bytes of an activation */
    double accumulating;   /* the share of micro-batches that add to a gradient */
    double times;          /* that the work at hand is done */
    zf_own_kernels sum;
} tally;

static zf_cost traffic(double launches, double bytes, const zf_kernel_rates *rates) {
    return (zf_cost){launches, 0, bytes, bytes / rates->memory_bytes_per_second};
}

/* A kernel that reads and writes so many numbers for each token. */
static void sweep(tally *self, double numbers) {
    zf_add_cost(&self->sum.sweeps, self->times,
                traffic(1, self->tokens * numbers * self->number, self->rates));
}

/* Sums over `rows` a token. Many narrow rows are summed in bands first, which takes two launches.
 */
static void sum_rows(tally *self, double arrays, double rows, double width) {
    sweep(self, arrays * rows * width);
    self->sum.sweeps.launches += self->times * (self->tokens * rows >= 8192 && width <= 1024);
}

/* [m][k] times [k][n]. `c_bytes` are read and written for each number of the result. */
static void product(tally *self, double m, double n, double k, double c_bytes) {
    zf_cost work = traffic(1, (m + n) * k * self->number + m * n * c_bytes, self->rates);
    work.flops = 2 * m * n * k;
    work.seconds = fmax(work.seconds, work.flops / self->rates->gemm_flops_per_second);
    zf_add_cost(&self->sum.gemms, self->times, work);
}

typedef struct {
    double in, out;
    bool has_bias, adds_residual;
    bool shares_input; /* with an earlier one, so that backward adds to the input's gradient */
} linear;

/* A bias or a residual is put in place first, by a kernel of its own. */
static void linear_forward(tally *self, linear layer) {
    bool prefills = layer.has_bias || layer.adds_residual;
    if (prefills)
        sweep(self, (1 + layer.adds_residual) * layer.out);
    product(self, self->tokens, layer.out, layer.in, (1 + prefills) * self->number);
}

static void linear_backward(tally *self, linear layer) {
    if (layer.has_bias)
        sum_rows(self, 1, 1, layer.out);
    product(self, layer.in, layer.out, self->tokens, (1 + self->accumulating) * WORD);
    product(self, self->tokens, layer.in, layer.out, (1 + layer.shares_input) * self->number);
}

/* The input's gradient, the weight's, and any bias's. */
static void norm_backward(tally *self, double rows, double width, bool adds) {
    sweep(self, (3 + adds) * rows * width);
    sum_rows(self, 2, rows, width);
    if (self->shape->norm == ZF_LAYER_NORM)
        sum_rows(self, 1, rows, width);
}

static void add_blocks(tally *self, bool recomputes) {
    const zf_shape *shape = self->shape;
    double hidden = (double)shape->hidden, ffn = (double)shape->ffn, layers = (double)shape->layers;
    double q = (double)(shape->heads * shape->head_size);
    double kv = (double)(shape->kv_heads * shape->head_size), mlp_inputs = 1 + shape->gated_mlp;
    bool apart = !shape->fused_qkv, rotates = shape->positions == ZF_ROTARY_POSITIONS;
    const linear down = {ffn, hidden, shape->mlp_bias, true, false};
    const linear earlier[] = {{hidden, apart ? q : q + 2 * kv, shape->qkv_bias, false, false},
                              {hidden, apart * kv, shape->qkv_bias, false, true},
                              {hidden, apart * kv, shape->qkv_bias, false, true},
                              {q, hidden, shape->output_bias, true, false},
                              {hidden, ffn, shape->mlp_bias, false, false},
                              {hidden, shape->gated_mlp * ffn, shape->mlp_bias, false, true}};

    /* Recomputation repeats all of forward but the activation and the last GEMM. */
    double forwards = layers * (1 + recomputes);
    for (const linear *layer = earlier; layer < earlier + ZF_COUNT(earlier); layer++) {
        self->times = layer->out > 0 ? forwards : 0;
        linear_forward(self, *layer);
        self->times = layer->out > 0 ? layers : 0;
        linear_backward(self, *layer);
    }
    for (int is_key = 0; is_key <= 1; is_key++) {
        double width = is_key ? kv : q;
        self->times = rotates * (forwards + layers) + shape->qk_norm * forwards;
        sweep(self, 2 * width);
        self->times = shape->qk_norm * layers;
        norm_backward(self, width / (double)shape->head_size, (double)shape->head_size, false);
    }
    /* Backward works out both norms and the activation again, rather than keep them. */
    self->times = 2 * (forwards + layers);
    sweep(self, 2 * hidden);
    self->times = 2 * layers;
    norm_backward(self, 1, hidden, true);
    sweep(self, (mlp_inputs + 1) * ffn);
    self->times = layers;
    sweep(self, (2 * mlp_inputs + 1) * ffn);
    linear_forward(self, down);
    linear_backward(self, down);
}

static void add_attention(tally *self, const zf_workload *work, const zf_strategy *strategy) {
    const zf_job *job = work->job;
    const zf_shape *shape = self->shape;
    int32_t length = (int32_t)job->seq_len, lengths[ZF_MOST_SEQUENCES];
    for (int i = 0; i < ZF_MOST_SEQUENCES; i++)
        lengths[i] = length;
    double runs = ceil((double)strategy->micro_batch / ZF_MOST_SEQUENCES);
    zf_attention_op of = {
        .type = job->precision,
        .sequences = (int64_t)ceil((double)strategy->micro_batch / runs),
        .lengths = lengths,
        .heads = shape->heads,
        .kv_heads = shape->kv_heads,
        .head_size = shape->head_size,
        .fused = zf_attention_can_fuse(self->rates->capability, job->precision, shape->head_size)};
    zf_kernel_rates rates = *self->rates;
    rates.launch_seconds = 0;
    for (int slides = 0; slides <= 1; slides++) {
        double layers =
            slides ? work->sliding_layers : (double)shape->layers - work->sliding_layers;
        of.window = slides && layers > 0 ? shape->window : job->seq_len;
        const zf_op forward = {ZF_OP_attention, .as.attention = of};
        const zf_op backward = {ZF_OP_attention_backward, .as.attention_backward.attention = of};
        zf_add_cost(&self->sum.attention, runs * layers * (strategy->recompute ? 2 : 1),
                    zf_cost_of(&forward, &rates));
        zf_add_cost(&self->sum.attention, runs * layers, zf_cost_of(&backward, &rates));
    }
}

/* The embedding, the final norm, and the head and loss in chunks of tokens. */
static void add_ends(tally *self) {
    const zf_shape *shape = self->shape;
    double hidden = (double)shape->hidden;
    double vocab = (double)(shape->head == ZF_CLASSIFIER_HEAD ? shape->labels : shape->vocab);
    self->times = 2;
    sweep(self, 2 * hidden);
    self->times = 1;
    norm_backward(self, 1, hidden, false);

    double chunks = self->times = ceil(self->tokens / ZF_LOSS_CHUNK_TOKENS);
    self->tokens /= chunks;
    product(self, self->tokens, vocab, hidden, WORD);
    sweep(self, vocab * (WORD / self->number + 1));
    product(self, vocab, hidden, self->tokens, (2 - (1 - self->accumulating) / chunks) * WORD);
    product(self, self->tokens, hidden, vocab, self->number);
    /* Tensor cores want multiples of 8, so the odd end of a vocabulary has GEMMs of its own. */
    if (self->number < WORD && vocab > 128 && fmod(vocab, 8) != 0)
        self->sum.gemms.launches += 3 * chunks;
}

zf_own_kernels zf_own_micro_batch(const zf_workload *work, const zf_strategy *strategy,
                                  const zf_kernel_rates *rates) {
    const zf_job *job = work->job;
    tally self = {.shape = &job->model.shape,
                  .rates = rates,
                  .tokens = (double)strategy->micro_batch * (double)job->seq_len,
                  .number = (double)zf_dtype_bytes(job->precision),
                  .accumulating = 1 - 1 / (double)strategy->grad_accum};
    add_blocks(&self, strategy->recompute);
    add_attention(&self, work, strategy);
    add_ends(&self);
    return self.sum;
}

/* Each tensor, or slice of an embedding or head, has a launch that rounds its gradient, one that
 * updates its hot columns, and one that merges its cold ones. A slice of an embedding has two more,
 * which clear its gradient and add the tokens' to it. */
zf_cost zf_own_update(const zf_workload *work, double parameters, double hot_share,
                      double window_steps, const zf_kernel_rates *rates) {
    const zf_shape *shape = &work->job->model.shape;
    double number = (double)zf_dtype_bytes(work->job->precision), layers = (double)shape->layers;
    bool is_tied = zf_shape_shares_head(shape), has_bias = shape->norm == ZF_LAYER_NORM;
    bool rotates = shape->positions == ZF_ROTARY_POSITIONS;
    double block = work->dense_parameters / layers, tokens = (double)(shape->vocab * shape->hidden);
    double positions = rotates ? 0 : (double)(shape->max_positions * shape->hidden);
    double slices = ceil(tokens / block) * (is_tied ? 1 : 2) + ceil(positions / block);
    double projections = shape->fused_qkv ? 1 : 3, mlp = 2 + shape->gated_mlp;
    double matrices = layers * (projections + 1 + mlp) + slices;
    double vectors = layers * ((2 + 2 * shape->qk_norm) * (1 + has_bias) + shape->output_bias +
                               shape->qkv_bias * projections + shape->mlp_bias * mlp);
    double pieces = matrices + vectors, merged = hot_share > 0 ? matrices : pieces;
    double launches = pieces * (1 + (hot_share > 0)) + (hot_share < 1) * merged / window_steps +
                      slices + ceil(positions / block);
    double bytes = WORD + number + hot_share * (6 * WORD + 2 * number) +
                   (1 - hot_share) * 2 * number / window_steps;
    return traffic(launches, parameters * bytes + (!is_tied * tokens + positions) * WORD, rates);
}
