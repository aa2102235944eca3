#include "../support/scratch.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"
#include "plan/placement.h"

enum { T4 = 1, L4 = 2 }; /* as sets, in a file that names them in this order */
static const int64_t GIB = 1 << 30;

static zf_catalog catalog;
static zf_cluster cluster;

static int open_catalog(void **state) {
    (void)state;
    zf_error error;
    return !zf_catalog_open(NULL, &catalog, &error);
}

static int close_catalog(void **state) {
    (void)state;
    zf_cluster_free(&cluster);
    zf_catalog_close(&catalog);
    return 0;
}

static bool try_cluster(const char *text, zf_error *error) {
    zf_cluster_free(&cluster);
    return zf_cluster_read(scratch_text("cluster.yaml", text), &catalog, ZF_CARDS_ONLY, &cluster,
                           error);
}

static void use_cluster(const char *text) {
    zf_error error;
    if (!try_cluster(text, &error))
        fail_msg("%s", error.message);
}

static zf_run_option option_of(zf_set types, int64_t gpus, int64_t nodes, double seconds) {
    return (zf_run_option){.types = types, .gpus = gpus, .nodes = nodes, .seconds = seconds};
}

static void assert_allocation(const zf_allocation *allocation, const char *node, zf_set gpus) {
    assert_string_equal(cluster.nodes[cluster.pools[allocation->pool].node].name, node);
    assert_int_equal(allocation->gpus, gpus);
}

static void assert_placed(zf_run_option option, const char *node, zf_set gpus) {
    zf_placement placement;
    assert_true(zf_place(&cluster, &option, 0, &placement));
    assert_allocation(&placement.allocations[0], node, gpus);
}

static void a_cluster_file_gives_nodes_types_and_links(void **state) {
    (void)state;
    use_cluster("nodes:\n"
                "- {name: a, count: 2, gpu: A100, gpu_memory: 80GiB, gpus: 4, nvlink: false,\n"
                "   host_memory: 1TiB, cores: 32, price: 9.5, pcie: 6GB/s, network: 80Gb/s}\n"
                "- {name: desk, gpu: [4090, T4, 4090], busy: [2]}\n");
    assert_int_equal(cluster.node_count, 3);
    assert_string_equal(cluster.nodes[1].name, "a-2");
    assert_int_equal(cluster.nodes[1].host_bytes, 1024 * GIB);
    assert_int_equal(cluster.nodes[1].cores, 32);
    assert_true(cluster.nodes[1].price_per_hour == 9.5 && isnan(cluster.nodes[2].price_per_hour));
    zf_node node = zf_gpu_pool_node(&cluster, &cluster.pools[0]);
    assert_string_equal(node.gpu->name, "NVIDIA A100-SXM4-80GB");
    assert_int_equal(node.gpu->nvlink_gpus, 0);
    assert_true(node.pcie_bytes_per_second == 6e9 && node.network_bytes_per_second == 2.5e9);
    assert_int_equal(cluster.type_count, 3);
    assert_allocation(&(zf_allocation){2, cluster.pools[2].gpus}, "desk", 0x5);
    assert_int_equal(cluster.nodes[2].free_gpus, 0x3);
}

static void a_bad_cluster_file_is_refused_by_key(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "cluster.yaml: nodes: found nothing"},
        {"nodes: [7]", "nodes[0]: expected a mapping"},
        {"nodes: [{name: a, gpu: T4}]", "nodes[0]: gpus: found nothing"},
        {"nodes: [{name: a, gpu: T4, gpus: 65}]", "gpus: expected a whole number from 1 to 64"},
        {"nodes: [{name: a, gpu: [T4], gpus: 2}]", "gpu lists 1"},
        {"nodes: [{name: a, gpu: [T4, {}]}]", "gpu: found {}"},
        {"nodes: [{name: a, gpu: A100, gpus: 1}]", "A100-SXM4-40GB"},
        {"nodes: [{name: a, gpu: T4, gpus: 1, host_memroy: 1}]", "did you mean host_memory?"},
        {"nodes: [{name: a, gpu: T4, gpus: 1, host_memory: 128}]", "with its unit"},
        {"nodes: [{name: a, gpu: T4, gpus: 1, network: 100G}]", "network: found \"100G\""},
        {"nodes: [{name: a, gpu: T4, gpus: 1, nvlink: no}]", "true or false"},
        {"nodes: [{name: a, gpu: T4, gpus: 2, busy: [2]}]", "busy: found [2]"},
        {"nodes: [{name: a, count: 2, gpu: T4, gpus: 1}, {name: a-2, gpu: T4, gpus: 1}]",
         "nodes[1]: name: two nodes are called a-2"},
    };
    for (int64_t i = 0; i < ZF_COUNT(cases); i++) {
        zf_error error;
        assert_false(try_cluster(cases[i][0], &error));
        assert_error(&error, ZF_BAD_INPUT, cases[i][1]);
    }
}

static void the_fullest_node_that_holds_a_job_is_taken(void **state) {
    (void)state;
    use_cluster("nodes: [{name: empty, gpu: T4, gpus: 8},\n"
                "        {name: half, gpu: T4, gpus: 8, busy: [0, 1, 2, 3]},\n"
                "        {name: full, gpu: T4, gpus: 4, busy: [0, 1, 3]}]");
    assert_placed(option_of(T4, 1, 1, 1), "full", 0x4);
    assert_placed(option_of(T4, 2, 1, 1), "half", 0x30);
    assert_placed(option_of(T4, 5, 1, 1), "empty", 0x1f);
}

static void pairs_of_gpus_are_kept_whole(void **state) {
    (void)state;
    use_cluster("nodes: [{name: a, gpu: T4, gpus: 8, busy: [0, 7]}]");
    assert_placed(option_of(T4, 2, 1, 1), "a", 0x0c);
    use_cluster("nodes: [{name: a, gpu: T4, gpus: 4, busy: [2]}]");
    assert_placed(option_of(T4, 1, 1, 1), "a", 0x8);
    use_cluster("nodes: [{name: a, gpu: T4, gpus: 64}]");
    assert_placed(option_of(T4, 64, 1, 1), "a", UINT64_MAX);
}

static void host_memory_and_cores_bind_as_gpus_do(void **state) {
    (void)state;
    use_cluster("nodes: [{name: small, gpu: T4, gpus: 2, host_memory: 64GiB, cores: 32},\n"
                "        {name: large, gpu: T4, gpus: 8, host_memory: 256GiB, cores: 8}]");
    zf_run_option option = {T4, .gpus = 2, .nodes = 1, .host_bytes = 33 * GIB, .cores = 4};
    zf_placement first, second;
    assert_true(zf_place(&cluster, &option, 0, &first));
    assert_allocation(&first.allocations[0], "large", 0x3);
    zf_cluster_take(&cluster, &option, first.allocations, 70);
    assert_false(zf_place(&cluster, &option, 0, &second));
    assert_true(zf_place_earliest(&cluster, &option, 0, &second) == 70);
    zf_cluster_release(&cluster, &option, first.allocations);
    assert_true(zf_place(&cluster, &option, 0, &second));
    option.cores = 5;
    assert_false(zf_can_ever_place(&cluster, &option));
}

static void a_job_mixes_types_only_to_start_sooner(void **state) {
    (void)state;
    use_cluster("nodes: [{name: t, count: 2, gpu: T4, gpus: 4}, {name: l, gpu: L4, gpus: 2}]");
    zf_run_option option = option_of(T4 | L4, 4, 2, 100);
    option.mixes = true;
    zf_placement placement;
    assert_true(zf_place_earliest(&cluster, &option, 0, &placement) == 0);
    assert_allocation(&placement.allocations[0], "t-1", 0x3);
    assert_allocation(&placement.allocations[1], "t-2", 0x3);
    zf_node_mark_busy(&cluster.nodes[1], 0xf, 50);
    assert_true(zf_place_earliest(&cluster, &option, 0, &placement) == 0);
    assert_allocation(&placement.allocations[0], "l", 0x3);
    assert_allocation(&placement.allocations[1], "t-1", 0x3);
    zf_node_mark_busy(&cluster.nodes[2], 0x3, 50);
    assert_true(zf_place_earliest(&cluster, &option, 0, &placement) == 50);
    assert_allocation(&placement.allocations[1], "t-2", 0x3);
}

static void a_reserved_gpu_goes_only_to_a_job_that_ends_in_time(void **state) {
    (void)state;
    use_cluster("nodes: [{name: a, gpu: T4, gpus: 2}]");
    zf_node_mark_busy(&cluster.nodes[0], 0x1, 100);
    const zf_run_option pair = option_of(T4, 2, 1, 30), single = option_of(T4, 1, 1, 60);
    zf_placement placement;
    zf_cluster_reserve(&cluster, &pair, (zf_allocation[]){{0, 0x3}}, 100);
    assert_true(zf_place_earliest(&cluster, &single, 40, &placement) == 40);
    assert_true(zf_place_earliest(&cluster, &single, 41, &placement) == 130);
    zf_cluster_drop_reservations(&cluster);
    assert_true(zf_place_earliest(&cluster, &single, 41, &placement) == 41);
    assert_true(zf_place_earliest(&cluster, &pair, 125, &placement) == 150);
}

/* Counts, GPU by GPU, the nodes in which one of the types has room for a share. */
static int64_t nodes_with_room(const zf_run_option *option, zf_set types) {
    int64_t each = option->gpus / option->nodes;
    zf_set nodes = 0;
    for (const zf_gpu_pool *pool = cluster.pools; pool < cluster.pools + cluster.pool_count;
         pool++) {
        const zf_cluster_node *node = &cluster.nodes[pool->node];
        if (types >> pool->type & 1 && zf_set_count(pool->gpus & node->free_gpus) >= each &&
            each * option->host_bytes <= node->free_host_bytes)
            nodes |= zf_set_of(pool->node);
    }
    return zf_set_count(nodes);
}

static void a_job_is_placed_exactly_when_there_is_room(void **state) {
    (void)state;
    zf_random random = zf_random_start(1, 0);
    int64_t placed = 0;
    for (int64_t trial = 0; trial < 2000; trial++) {
        if (trial % 10 == 0)
            use_cluster("nodes: [{name: m, count: 2, gpu: [T4, L4, T4, L4, L4], host_memory: 9GiB},"
                        "{name: t, count: 2, gpu: T4, gpus: 4, host_memory: 6GiB}]");
        int64_t nodes = 1 + zf_random_below(&random, 3);
        const zf_run_option option = {.types = 1 + (zf_set)zf_random_below(&random, 3),
                                      .mixes = zf_random_below(&random, 2),
                                      .gpus = nodes * (1 + zf_random_below(&random, 3)),
                                      .nodes = nodes,
                                      .host_bytes = GIB * zf_random_below(&random, 4)};
        bool has_room = nodes_with_room(&option, option.types & T4) >= nodes ||
                        nodes_with_room(&option, option.types & L4) >= nodes ||
                        (option.mixes && nodes_with_room(&option, option.types) >= nodes);
        zf_placement placement;
        assert_int_equal(zf_place(&cluster, &option, 0, &placement), has_room);
        if (!has_room)
            continue;
        placed++;
        zf_cluster_take(&cluster, &option, placement.allocations, 1);
        zf_set used = 0;
        for (const zf_allocation *allocation = placement.allocations;
             allocation < placement.allocations + nodes; allocation++) {
            const zf_gpu_pool *pool = &cluster.pools[allocation->pool];
            assert_int_equal(zf_set_count(allocation->gpus & pool->gpus), option.gpus / nodes);
            assert_true(cluster.nodes[pool->node].free_host_bytes >= 0);
            used |= zf_set_of(pool->node);
        }
        assert_int_equal(zf_set_count(used), nodes);
    }
    assert_in_range(placed, 500, 1500);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cluster_file_gives_nodes_types_and_links),
        cmocka_unit_test(a_bad_cluster_file_is_refused_by_key),
        cmocka_unit_test(the_fullest_node_that_holds_a_job_is_taken),
        cmocka_unit_test(pairs_of_gpus_are_kept_whole),
        cmocka_unit_test(host_memory_and_cores_bind_as_gpus_do),
        cmocka_unit_test(a_job_mixes_types_only_to_start_sooner),
        cmocka_unit_test(a_reserved_gpu_goes_only_to_a_job_that_ends_in_time),
        cmocka_unit_test(a_job_is_placed_exactly_when_there_is_room),
    };
    return cmocka_run_group_tests(tests, open_catalog, close_catalog);
}
