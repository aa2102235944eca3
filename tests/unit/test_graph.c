#include "model_support.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/random.h"
#include "device/cpu/device.h"
#include "graph/emit.h"
#include "model/family.h"

/* model/modules.c counts the parameters of any shape, and is held to transformers. */
static void every_builder_gives_the_parameters_that_its_family_is_sized_with(void **state) {
    (void)state;
    int64_t built = 0;
    for (const zf_family *const *file = zf_family_files; *file; file++)
        for (const zf_family *family = *file; family->model_type; family++) {
            if (!family->build)
                continue;
            char config[128];
            snprintf(config, sizeof config,
                     "{'model_type': '%s', 'hidden_size_per_layer_input': 0}", family->model_type);
            zf_shape shape = shape_of(config);
            shape.head = zf_is_encoder(&shape) ? ZF_CLASSIFIER_HEAD : ZF_LANGUAGE_HEAD;
            zf_params params = zf_shape_params(&shape);
            const zf_param *last = &params.items[params.count - 1];
            assert_int_equal(last->offset + last->columns * last->length,
                             zf_shape_parameters(&shape));
            free(params.items);
            built++;
        }
    assert_true(built >= 5);
}

static void blocks_share_their_nodes_unless_they_differ(void **state) {
    (void)state;
    zf_shape shape = shape_of("{'model_type': 'qwen2', 'num_hidden_layers': 6, "
                              "'use_sliding_window': true, 'max_window_layers': 4}");
    zf_graph graph = zf_shape_graph(&shape, ZF_BF16);
    assert_int_equal(graph.subgraph_count, 4); /* the embedding, two kinds of block, the head */
    assert_ptr_equal(zf_graph_layer(&graph, 0)->subgraph, zf_graph_layer(&graph, 3)->subgraph);
    assert_ptr_not_equal(zf_graph_layer(&graph, 3)->subgraph, zf_graph_layer(&graph, 4)->subgraph);
    zf_graph_free(&graph);
}

static void a_llama_block_saves_only_what_its_backward_cannot_cheaply_make_again(void **state) {
    (void)state;
    zf_shape shape = shape_of("{'family': 'llama', 'hidden': 4096, 'heads': 32, 'kv_heads': 8, "
                              "'ffn': 14336}");
    zf_graph graph = zf_shape_graph(&shape, ZF_BF16);
    const zf_subgraph *block = zf_graph_layer(&graph, 0)->subgraph;
    int64_t qkv = 4096 + 2 * 1024, attended = 4096, residual = 4096, gate_up = 2 * INT64_C(14336);
    assert_int_equal(block->saved_bytes,
                     2 * (qkv + attended + residual + gate_up) + 32 * INT64_C(4));
    assert_int_equal(block->saving_nodes, block->node_count - 2); /* not SiLU, nor the last GEMM */
    assert_true(block->scratch_bytes <= 2 * (4096 + qkv + attended + 14336));
    zf_graph_free(&graph);
}

/* Blocks that no family has */

enum { HIDDEN = 6, HEAD_SIZE = 2, TOKENS = 5, STREAM = TOKENS * HIDDEN };
static const zf_value none;

static zf_value norm(zf_builder *b, zf_value in) {
    return zf_add_norm(b, in, "norm", (zf_norm_settings){.is_centred = true, .epsilon = 1});
}

static zf_value linear(zf_builder *b, zf_value in, int64_t width, zf_value addend) {
    return zf_add_linear(b, in, (zf_linear_settings){{{"linear", width}}, true, .addend = addend});
}

static zf_value attend(zf_builder *b, zf_value q, zf_value kv) {
    return zf_add_attention(b, q, zf_slice(kv, 0, HEAD_SIZE), zf_slice(kv, HEAD_SIZE, HEAD_SIZE),
                            (zf_attention_settings){.head_size = HEAD_SIZE});
}

static zf_value silu(zf_builder *b, zf_value in, zf_value factor) {
    return zf_add_activate(b, ZF_SILU, in, factor);
}

typedef enum {
    PARALLEL_BRANCHES,
    NORM_FEEDS_TWO_LINEARS,
    NORM_FEEDS_THE_RESIDUAL,
    NORMS_AND_ACTIVATIONS_IN_A_ROW,
    ACTIVATIONS_ON_SLICES,
    ATTENTION_IS_ACTIVATED,
    FACTOR_HAS_ANOTHER_STRIDE,
    ACTIVATED_ROW_IS_SHARED,
    NORMS_ADD_TO_THE_STREAM,
    STREAM_GOES_ON_FROM_NORMS,
    STREAM_IS_DROPPED_OUT_AND_SCALED,
    FIRST_UNSOUND,
    OLD_STREAM_IS_READ = FIRST_UNSOUND,
    OLD_STREAM_IS_ADDED,
    ADDEND_IS_NOT_THE_STREAM,
    ADDEND_IS_THE_INPUT,
    NORM_ENDS_THE_BLOCK,
    STREAM_IS_ACTIVATED,
    VALUE_IS_ITS_OWN_FACTOR,
    ACTIVATED_VALUE_IS_SHARED,
    QUERIES_ARE_SHARED,
    READS_OVERLAP_IN_PART,
    SLICE_IS_UNREAD,
    ODD_BLOCKS
} odd_block;

static zf_value add_branch(zf_builder *b, zf_value in, zf_value stream) {
    return linear(b, in, HIDDEN, stream);
}

static zf_value add_odd_block(zf_builder *b, odd_block which, zf_value x) {
    zf_value h = linear(b, x, HIDDEN, none);
    zf_value left = zf_slice(h, 0, 2), right = zf_slice(h, 2, 4), y;
    switch (which) {
    case PARALLEL_BRANCHES:
        y = norm(b, x);
        return add_branch(b, y, add_branch(b, attend(b, left, right), x));
    case NORM_FEEDS_TWO_LINEARS:
        h = norm(b, h);
        y = linear(b, h, 3, none);
        return add_branch(b, silu(b, y, linear(b, h, 3, none)), x);
    case NORM_FEEDS_THE_RESIDUAL:
        return add_branch(b, norm(b, attend(b, left, right)), x);
    case NORMS_AND_ACTIVATIONS_IN_A_ROW:
        y = norm(b, norm(b, silu(b, silu(b, norm(b, h), none), none)));
        return add_branch(b, linear(b, y, 9, none), x);
    case ACTIVATIONS_ON_SLICES:
        y = silu(b, left, none);
        return add_branch(b, attend(b, y, silu(b, right, none)), x);
    case NORMS_ADD_TO_THE_STREAM:
        y = zf_add_norm(b, h, "norm", (zf_norm_settings){.epsilon = 1, .offset = 1, .addend = x});
        return zf_add_norm(b, linear(b, y, HIDDEN, none), "norm",
                           (zf_norm_settings){.epsilon = 1, .has_no_weight = true, .addend = y});
    case STREAM_GOES_ON_FROM_NORMS:
        h = norm(b, h);
        y = norm(b, add_branch(b, silu(b, linear(b, h, 9, none), none), h));
        return zf_add_dropout(b, linear(b, y, HIDDEN, none), 0.3, y);
    case STREAM_IS_DROPPED_OUT_AND_SCALED:
        y = zf_add_dropout(b, zf_add_dropout(b, h, 0, x), 0.3, none);
        return zf_add_scale(b, add_branch(b, norm(b, y), y), 0.7);
    case OLD_STREAM_IS_READ:
        y = add_branch(b, h, x);
        return add_branch(b, norm(b, x), y);
    case OLD_STREAM_IS_ADDED:
        return add_branch(b, add_branch(b, h, x), x);
    case ADDEND_IS_NOT_THE_STREAM:
        return add_branch(b, x, h);
    case ADDEND_IS_THE_INPUT:
        y = add_branch(b, h, x);
        return add_branch(b, y, y);
    case NORM_ENDS_THE_BLOCK:
        return norm(b, add_branch(b, h, x));
    case STREAM_IS_ACTIVATED:
        y = add_branch(b, h, x);
        return add_branch(b, silu(b, y, none), y);
    case ATTENTION_IS_ACTIVATED:
        return add_branch(b, silu(b, attend(b, left, right), none), x);
    case VALUE_IS_ITS_OWN_FACTOR:
        return add_branch(b, silu(b, h, h), x);
    case FACTOR_HAS_ANOTHER_STRIDE:
        y = linear(b, x, 4, none);
        y = silu(b, right, y);
        return add_branch(b, y, add_branch(b, silu(b, left, none), x));
    case ACTIVATED_VALUE_IS_SHARED:
        y = add_branch(b, h, x);
        return add_branch(b, silu(b, h, none), y);
    case ACTIVATED_ROW_IS_SHARED:
        return add_branch(b, attend(b, silu(b, left, none), right), x);
    case QUERIES_ARE_SHARED:
        y = attend(b, left, right);
        return add_branch(b, y, add_branch(b, norm(b, left), x));
    case READS_OVERLAP_IN_PART:
        y = add_branch(b, h, x);
        return add_branch(b, norm(b, left), y);
    default:
        return add_branch(b, norm(b, left), x);
    }
}

static zf_graph odd_graph(odd_block which) {
    zf_builder *b = zf_builder_new(ZF_FP32, HIDDEN, 1);
    zf_begin_embedding(b, "model");
    int64_t table = zf_add_table(b, "tokens", 1);
    zf_add_embed(b, table, ZF_NO_PARAM, 1);
    add_odd_block(b, which, zf_begin_block(b, "model"));
    zf_add_head(b, zf_begin_head(b), table, 1);
    return zf_builder_finish(b);
}

static void a_block_that_backward_would_get_wrong_aborts_the_builder(void **state) {
    (void)state;
    for (odd_block which = FIRST_UNSOUND; which < ODD_BLOCKS; which++) {
        pid_t child = fork();
        if (child == 0) {
            setrlimit(RLIMIT_CORE, &(struct rlimit){0});
            close(STDERR_FILENO);
            odd_graph(which);
            _exit(0);
        }
        int status;
        assert_int_equal(waitpid(child, &status, 0), child);
        if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGABRT)
            fail_msg("block %d was accepted", which);
    }
}

static void launch(void *device, const zf_op *op) {
    ((zf_device *)device)->launch(device, op);
}

/* The loss is the dot product of the block's output and `d_out`. */
static double loss_of(const zf_frame *frame, const float *d_out) {
    zf_emit_forward(frame);
    zf_device *device = frame->sink;
    device->drain(device, ZF_COMPUTE_STREAM);
    double loss = 0;
    for (int i = 0; i < STREAM; i++)
        loss += (double)((float *)frame->areas[ZF_LAYER_OUTPUT].base)[i] * d_out[i];
    return loss;
}

static void check_gradients(zf_device *device, odd_block which) {
    enum { MOST = 1024, MOST_PARAMS = 32 };
    zf_graph graph = odd_graph(which);
    float values[MOST], gradients[MOST] = {0}; /* of the input, and then of the parameters */
    float d_out[STREAM], out[STREAM], saved[MOST];
    zf_random random = zf_random_start(1, 0);
    for (int i = 0; i < MOST; i++)
        values[i] = zf_random_normal(&random) / 2;
    for (int i = 0; i < STREAM; i++)
        gradients[i] = d_out[i] = zf_random_normal(&random);
    zf_param_address params[MOST_PARAMS];
    for (int64_t i = 0; i < graph.params.count; i++) {
        int64_t at = STREAM + graph.params.items[i].device_offset;
        params[i] = (zf_param_address){values + at, gradients + at};
    }
    zf_frame frame = {.emit = launch,
                      .sink = device,
                      .graph = &graph,
                      .tokens = TOKENS,
                      .records = 2,
                      .lengths = (int32_t[]){3, 2},
                      .record_numbers = (int32_t[]){0, 0, 0, 1, 1},
                      .positions = (int32_t[]){0, 1, 2, 0, 1},
                      .params = params,
                      .areas = {[ZF_LAYER_INPUT] = {values},
                                [ZF_LAYER_OUTPUT] = {out},
                                [ZF_STREAM_GRADIENT] = {gradients},
                                [ZF_SAVED] = {saved, TOKENS}}};
    zf_room room = {TOKENS, TOKENS};
    char *scratch = ZF_NEW(char, zf_scratch_bytes(&graph, 0, room));
    zf_frame_enter(&frame, 0, room, scratch);

    zf_emit_recomputation(&frame);
    zf_emit_backward(&frame);
    device->drain(device, ZF_COMPUTE_STREAM);
    const zf_param *last = &graph.params.items[graph.params.count - 1];
    for (int64_t i = 0; i < STREAM + last->offset + last->length; i++) {
        const float value = values[i], step = 0x1p-7F;
        values[i] = value + step;
        double above = loss_of(&frame, d_out);
        values[i] = value - step;
        double slope = (above - loss_of(&frame, d_out)) / (2 * step);
        values[i] = value;
        if (!(fabs(gradients[i] - slope) <= 1e-3 * (1 + fabs(slope))))
            fail_msg("block %d, element %d: found %g, expected %g", which, (int)i, gradients[i],
                     slope);
    }
    free(scratch);
    zf_graph_free(&graph);
}

static void other_blocks_get_the_gradients_of_finite_differences(void **state) {
    (void)state;
    zf_error error;
    zf_host *host = zf_host_open(&error);
    zf_pool *pool = zf_pool_start(host, 1, 1, &error);
    zf_device *device = zf_cpu_device_open(host, pool, zf_best_isa());
    for (odd_block which = 0; which < FIRST_UNSOUND; which++)
        check_gradients(device, which);
    device->close(device);
    zf_pool_stop(pool);
    zf_host_close(host);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_builder_gives_the_parameters_that_its_family_is_sized_with),
        cmocka_unit_test(blocks_share_their_nodes_unless_they_differ),
        cmocka_unit_test(a_llama_block_saves_only_what_its_backward_cannot_cheaply_make_again),
        cmocka_unit_test(a_block_that_backward_would_get_wrong_aborts_the_builder),
        cmocka_unit_test(other_blocks_get_the_gradients_of_finite_differences),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
