/* A group of experts. For the R rows of one expert, with weights w:
 *
 *     gate_up [R][2 F] = in [R][H] x W + b
 *     gated [R][F]     = f(gate) up
 *     out [R][H]       = w (gated x W + b)
 *
 * The rows go in chunks of a micro-batch's size. GEMMs take one expert's part of a chunk, and the
 * other operations all of it. Only gate_up is saved. */
#include "graph/experts.h"

#include "graph/nodes/node.h"

/* Memory */

enum { ALIGNMENT_BYTES = 256 };

/* The next array in `memory`, which may be NULL. */
static void *take(char *memory, int64_t *used_bytes, int64_t count, int64_t item_bytes) {
    void *array = memory ? memory + *used_bytes : NULL;
    int64_t bytes = zf_round_up(zf_multiply(count, item_bytes), ALIGNMENT_BYTES);
    *used_bytes = zf_add(*used_bytes, bytes);
    return array;
}

zf_routing zf_routing_in(void *memory, const zf_graph *graph, int64_t tokens) {
    int64_t choice_bytes = graph->experts.top_k * ZF_FLOAT_BYTES;
    zf_routing at = {0};
    at.input = take(memory, &at.bytes, tokens, graph->hidden * zf_dtype_bytes(graph->type));
    at.sums = take(memory, &at.bytes, tokens, graph->hidden * ZF_FLOAT_BYTES);
    at.chosen = take(memory, &at.bytes, tokens, choice_bytes);
    at.weights = take(memory, &at.bytes, tokens, choice_bytes);
    at.d_weights = take(memory, &at.bytes, tokens, choice_bytes);
    at.gates = take(memory, &at.bytes, tokens, ZF_FLOAT_BYTES);
    at.d_gates = take(memory, &at.bytes, tokens, ZF_FLOAT_BYTES);
    at.order = take(memory, &at.bytes, tokens, ZF_ORDER_LISTS * choice_bytes);
    at.chance_sums = take(memory, &at.bytes, graph->experts.count, ZF_FLOAT_BYTES);
    at.d_chances = take(memory, &at.bytes, graph->experts.count, ZF_FLOAT_BYTES);
    return at;
}

int64_t zf_experts_saved_bytes(const zf_graph *graph, int64_t layer) {
    const zf_graph_node *node = zf_experts_of(graph, layer);
    if (!node || !zf_graph_layer(graph, layer)->subgraph->has_backward)
        return 0;
    return graph->experts.top_k * 2 * node->as.experts.width * zf_dtype_bytes(graph->type);
}

typedef struct {
    void *in, *gate_up, *gated, *reduced;
    void *d_out, *d_gated; /* only for a graph that has a backward */
    int64_t bytes;
} chunk_arrays;

static chunk_arrays arrays_in(void *memory, const zf_graph *graph, const zf_graph_node *node,
                              zf_room room) {
    int64_t size = zf_dtype_bytes(graph->type), width = node->as.experts.width;
    int64_t rank = zf_max(node->as.experts.ranks[ZF_GATE_UP], node->as.experts.ranks[ZF_DOWN]);
    int64_t rows = room.tokens, backward_rows = graph->lowest_trained < graph->blocks ? rows : 0;
    chunk_arrays at = {0};
    at.in = take(memory, &at.bytes, rows, graph->hidden * size);
    at.gate_up = take(memory, &at.bytes, rows, 2 * width * size);
    at.gated = take(memory, &at.bytes, rows, width * size);
    at.reduced = take(memory, &at.bytes, rows, rank * size);
    at.d_out = take(memory, &at.bytes, backward_rows, graph->hidden * size);
    at.d_gated = take(memory, &at.bytes, backward_rows, width * size);
    return at;
}

int64_t zf_group_workspace(const zf_graph *graph, const zf_graph_node *node, zf_room room) {
    return arrays_in(NULL, graph, node, room).bytes;
}

/* Chunks */

typedef struct {
    const zf_frame *frame;
    const zf_graph_node *node;
    zf_dtype type;
    int64_t group, first_expert, end_expert;
    const int64_t *starts;
    zf_routing routing;
    const int32_t *tokens, *choices, *places;

    int64_t first, rows;
    chunk_arrays at;
} chunk;

/* With no rows yet. */
static chunk first_chunk(const zf_frame *frame, int64_t group, const int64_t *starts) {
    const zf_graph *graph = frame->graph;
    const zf_graph_node *node = zf_experts_of(graph, frame->layer);
    zf_routing routing = zf_routing_in(frame->routing, graph, frame->areas[ZF_LAYER_INPUT].rows);
    int64_t first = group * graph->experts.group_size, all = frame->tokens * graph->experts.top_k;
    return (chunk){.frame = frame,
                   .node = node,
                   .type = graph->type,
                   .group = group,
                   .first_expert = first,
                   .end_expert = zf_min(first + graph->experts.group_size, graph->experts.count),
                   .starts = starts,
                   .routing = routing,
                   .tokens = routing.order,
                   .choices = routing.order + all,
                   .places = routing.order + 2 * all,
                   .first = starts[first],
                   .at = arrays_in(frame->workspace, graph, node, frame->room)};
}

/* A chunk ends where an expert does, unless one alone fills it. */
static bool next_chunk(chunk *self) {
    const zf_frame *frame = self->frame;
    int64_t first = self->first += self->rows, last = self->end_expert;
    while (self->starts[last] > first + frame->room.tokens)
        last--;
    bool is_cut = last < self->end_expert && self->starts[last] <= first;
    self->rows = is_cut ? frame->room.tokens : self->starts[last] - first;
    if (frame->saves_experts) {
        zf_area_address saved = frame->areas[ZF_SAVED];
        char *all = (char *)saved.base + saved.rows * zf_subgraph_of(frame)->saved_bytes;
        self->at.gate_up = zf_element(all, self->type, first * 2 * self->node->as.experts.width);
    }
    return self->rows > 0;
}

static void gather(const chunk *self, void *to, const void *by_token) {
    ZF_EMIT(self->frame, move_columns, .columns = self->rows,
            .column_bytes = self->frame->graph->hidden * zf_dtype_bytes(self->type),
            .from = by_token, .from_index = self->tokens + self->first, .to = to);
}

static void combine(const chunk *self, const void *rows, const float *weights) {
    const zf_graph *graph = self->frame->graph;
    ZF_EMIT(self->frame, combine, .type = self->type, .rows = self->rows, .width = graph->hidden,
            .first = self->first, .top_k = graph->experts.top_k, .in = rows,
            .choices = self->choices, .places = self->places, .weights = weights,
            .sums = self->routing.sums);
}

/* Backward takes d_gated, and leaves gate_up's gradient in its place. */
static void activate(const chunk *self, bool is_backward) {
    int64_t width = self->node->as.experts.width;
    ZF_EMIT(self->frame, activate, .type = self->type, .rows = self->rows, .width = width,
            .stride = 2 * width, .function = (zf_activation_kind)self->node->as.experts.function,
            .backward = is_backward, .in = self->at.gate_up,
            .factor = zf_element(self->at.gate_up, self->type, width),
            .out = is_backward ? self->at.d_gated : self->at.gated);
}

/* One expert's linear layer, on its part of a chunk. Its adapter's A is [rank][inputs] and B is
 * [rank][outputs]. As in PEFT, the experts' A follow each other, and their B take turns by row. */
typedef struct {
    const chunk *of;
    int64_t first, rows; /* in the chunk */
    int64_t inputs, outputs, rank, b_stride;
    zf_param_address weight, bias, a, b;
    bool accumulates;
} linear;

static zf_param_address param_from(const chunk *self, int64_t index, int64_t first) {
    zf_param_address whole = zf_param_at(self->frame, index);
    return (zf_param_address){zf_element(whole.weights, self->type, first),
                              whole.gradient ? whole.gradient + first : NULL};
}

static linear linear_of(const chunk *self, int64_t expert, zf_stack_id stack) {
    const zf_graph_node *node = self->node;
    int64_t hidden = self->frame->graph->hidden, width = node->as.experts.width;
    int64_t first = zf_max(self->starts[expert], self->first);
    int64_t end = zf_min(self->starts[expert + 1], self->first + self->rows);
    linear it = {.of = self,
                 .first = first - self->first,
                 .rows = end - first,
                 .inputs = stack == ZF_DOWN ? width : hidden,
                 .outputs = stack == ZF_DOWN ? hidden : 2 * width,
                 .rank = node->as.experts.ranks[stack],
                 .accumulates = self->frame->accumulates || first > self->starts[expert]};
    int64_t index = zf_stack_param(node, self->group, stack), place = expert - self->first_expert;
    it.weight = param_from(self, index, place * it.inputs * it.outputs);
    if (node->bias != ZF_NO_PARAM)
        it.bias = param_from(self, index + 1, place * it.outputs);
    if (it.rank > 0) {
        it.a = param_from(self, node->as.experts.adapters[stack], expert * it.rank * it.inputs);
        it.b = param_from(self, node->as.experts.adapters[stack] + 1, expert * it.outputs);
        it.b_stride = self->frame->graph->experts.count * it.outputs;
    }
    return it;
}

/* Calls `visit` for each expert that has rows, with its own of the chunk's inputs and outputs. */
static void for_each_expert(const chunk *self, zf_stack_id stack, void *in, void *out,
                            void (*visit)(const linear *, void *in, void *out)) {
    for (int64_t expert = self->first_expert; expert < self->end_expert; expert++) {
        linear it = linear_of(self, expert, stack);
        if (it.rows > 0)
            visit(&it, zf_element(in, self->type, it.first * it.inputs),
                  zf_element(out, self->type, it.first * it.outputs));
    }
}

#define GEMM(it, result_type, ...)                                                                 \
    ZF_EMIT((it)->of->frame, gemm, .type = (it)->of->type, .c_type = result_type, __VA_ARGS__)

static float adapter_scale(const linear *it) {
    return (float)it->of->frame->graph->lora.scale;
}

/* reduced [R][rank] = scale in x A', or in backward scale d_out x B' */
static void *reduce(const linear *it, const void *rows, bool is_backward) {
    GEMM(it, it->of->type, .m = it->rows, .n = it->rank,
         .k = is_backward ? it->outputs : it->inputs, .a = rows,
         .b = is_backward ? it->b.weights : it->a.weights, .transpose_b = true,
         .b_stride = is_backward ? it->b_stride : 0, .scale = adapter_scale(it),
         .c = it->of->at.reduced);
    return it->of->at.reduced;
}

static void multiply(const linear *it, void *in, void *out) {
    zf_dtype type = it->of->type;
    GEMM(it, type, .m = it->rows, .n = it->outputs, .k = it->inputs, .a = in,
         .b = it->weight.weights, .bias = it->bias.weights, .c = out);
    if (it->rank > 0)
        GEMM(it, type, .m = it->rows, .n = it->outputs, .k = it->rank, .a = reduce(it, in, false),
             .b = it->b.weights, .b_stride = it->b_stride, .addend = out, .c = out);
}

static void input_gradient(const linear *it, void *d_in, void *d_out) {
    zf_dtype type = it->of->type;
    GEMM(it, type, .m = it->rows, .n = it->inputs, .k = it->outputs, .a = d_out,
         .b = it->weight.weights, .transpose_b = true, .c = d_in);
    if (it->rank > 0)
        GEMM(it, type, .m = it->rows, .n = it->inputs, .k = it->rank, .a = reduce(it, d_out, true),
             .b = it->a.weights, .addend = d_in, .c = d_in);
}

static void weight_gradient(const linear *it, void *in, void *d_out) {
    if (it->weight.gradient)
        GEMM(it, ZF_FP32, .m = it->inputs, .n = it->outputs, .k = it->rows, .a = in,
             .transpose_a = true, .b = d_out,
             .addend = it->accumulates ? it->weight.gradient : NULL, .c = it->weight.gradient);
    if (it->bias.gradient)
        ZF_EMIT(it->of->frame, sum_rows, .type = it->of->type, .rows = it->rows,
                .width = it->outputs, .d_out = d_out, .accumulate = it->accumulates,
                .sums = it->bias.gradient);
    if (!it->a.gradient)
        return;
    GEMM(it, ZF_FP32, .m = it->rank, .n = it->outputs, .k = it->rows, .a = reduce(it, in, false),
         .transpose_a = true, .b = d_out, .addend = it->b.gradient, .c = it->b.gradient,
         .c_stride = it->b_stride);
    GEMM(it, ZF_FP32, .m = it->rank, .n = it->inputs, .k = it->rows, .a = reduce(it, d_out, true),
         .transpose_a = true, .b = in, .addend = it->a.gradient, .c = it->a.gradient);
}

/* Forward */

void zf_emit_group_forward(const zf_frame *frame, int64_t group, const int64_t *starts) {
    for (chunk self = first_chunk(frame, group, starts); next_chunk(&self);) {
        gather(&self, self.at.in, self.routing.input);
        for_each_expert(&self, ZF_GATE_UP, self.at.in, self.at.gate_up, multiply);
        activate(&self, false);
        for_each_expert(&self, ZF_DOWN, self.at.gated, self.at.in, multiply);
        combine(&self, self.at.in, self.routing.weights);
    }
}

/* Backward */

static void clear(const zf_frame *frame, float *gradient, int64_t count) {
    if (gradient)
        ZF_EMIT(frame, zero, .to = gradient, .bytes = count * ZF_FLOAT_BYTES);
}

void zf_begin_experts_backward(const zf_frame *frame) {
    const zf_graph *graph = frame->graph;
    const zf_graph_node *node = zf_experts_of(graph, frame->layer);
    zf_routing routing = zf_routing_in(frame->routing, graph, frame->areas[ZF_LAYER_INPUT].rows);
    clear(frame, routing.sums, frame->tokens * graph->hidden);
    for (int64_t i = 0; !frame->accumulates && i < 2 * (int64_t)ZF_STACKS; i++) {
        if (node->as.experts.ranks[i / 2] == 0)
            continue;
        int64_t index = node->as.experts.adapters[i / 2] + i % 2;
        const zf_param *matrix = zf_layer_param(graph, frame->layer, index);
        clear(frame, zf_param_at(frame, index).gradient, matrix->columns * matrix->length);
    }
}

static void clear_idle_experts(const chunk *self) {
    for (int64_t expert = self->first_expert; expert < self->end_expert; expert++)
        for (zf_stack_id stack = 0;
             self->starts[expert] == self->starts[expert + 1] && stack < ZF_STACKS; stack++) {
            linear it = linear_of(self, expert, stack);
            clear(self->frame, it.weight.gradient, it.inputs * it.outputs);
            clear(self->frame, it.bias.gradient, it.outputs);
        }
}

static void weigh_bias(const linear *it, void *in, void *d_out) {
    (void)in;
    const chunk *self = it->of;
    ZF_EMIT(self->frame, weigh, .type = self->type, .rows = it->rows, .width = it->outputs,
            .choices = self->choices + self->first + it->first, .weights = self->routing.weights,
            .d_weights = self->routing.d_weights, .gradient = d_out,
            .values = (void *)it->bias.weights, .is_bias = true);
}

/* A weight's gradient is d_out . (gated x W + b). That is (d_out x W') . gated + d_out . b, so the
 * expert's result is not needed. W's gradient then wants the weight on either of its factors: on
 * the narrower, unless the bias's gradient needs it on d_out. */
static void down_backward(const chunk *self) {
    bool has_bias = self->node->bias != ZF_NO_PARAM;
    for_each_expert(self, ZF_DOWN, self->at.d_gated, self->at.d_out, input_gradient);
    ZF_EMIT(self->frame, weigh, .type = self->type, .rows = self->rows,
            .width = self->node->as.experts.width, .choices = self->choices + self->first,
            .weights = self->routing.weights, .d_weights = self->routing.d_weights,
            .gradient = self->at.d_gated, .values = self->at.gated, .weighs_values = !has_bias);
    if (has_bias)
        for_each_expert(self, ZF_DOWN, self->at.gated, self->at.d_out, weigh_bias);
    for_each_expert(self, ZF_DOWN, self->at.gated, self->at.d_out, weight_gradient);
}

void zf_emit_group_backward(const zf_frame *frame, int64_t group, const int64_t *starts) {
    chunk self = first_chunk(frame, group, starts);
    if (!frame->accumulates)
        clear_idle_experts(&self);
    linear gate_up = linear_of(&self, self.first_expert, ZF_GATE_UP);
    while (next_chunk(&self)) {
        if (!frame->saves_experts || gate_up.weight.gradient || gate_up.a.gradient)
            gather(&self, self.at.in, self.routing.input);
        if (!frame->saves_experts)
            for_each_expert(&self, ZF_GATE_UP, self.at.in, self.at.gate_up, multiply);
        activate(&self, false);
        gather(&self, self.at.d_out, zf_gradient_at(frame, self.node->out));
        down_backward(&self);
        activate(&self, true);
        for_each_expert(&self, ZF_GATE_UP, self.at.in, self.at.gate_up, weight_gradient);
        for_each_expert(&self, ZF_GATE_UP, self.at.in, self.at.gate_up, input_gradient);
        combine(&self, self.at.in, NULL);
    }
}
