#include "model_support.h"

#include <stdlib.h>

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
            char config[64];
            snprintf(config, sizeof config, "{'model_type': '%s'}", family->model_type);
            zf_shape shape = shape_of(config);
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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_builder_gives_the_parameters_that_its_family_is_sized_with),
        cmocka_unit_test(blocks_share_their_nodes_unless_they_differ),
        cmocka_unit_test(a_llama_block_saves_only_what_its_backward_cannot_cheaply_make_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
