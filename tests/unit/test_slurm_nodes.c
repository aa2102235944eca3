/* Reading what Slurm's commands print. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../support/scratch.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "sched/slurm/node.h"
#include "sched/slurm/syntax.h"

static void every_form_of_gres_is_read(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int64_t count;
        zf_gres items[2];
    } cases[] = {
        {"gpu:8(S:0-3)", 1, {{"gpu", "", 8, 0}}},
        {"gpu:turing:1,gpu:ampere:3", 2, {{"gpu", "turing", 1, 0}, {"gpu", "ampere", 3, 0}}},
        {"gpu:ampere:6(S:0-1),gpu:1g.10gb:28(S:0-1)",
         2,
         {{"gpu", "ampere", 6, 0}, {"gpu", "1g.10gb", 28, 0}}},
        {"gpu:(null):0(IDX:N/A)", 1, {{"gpu", "", 0, 0}}},
        {"gpu:tesla_v100-sxm3-32gb:13(IDX:0-3,5-7,9-11,13-15)",
         1,
         {{"gpu", "tesla_v100-sxm3-32gb", 13, 0xeeef}}},
        {"gpu:A100_80GB:8(S:0-1),shard:A100_80GB:640(S:0-1)",
         2,
         {{"gpu", "A100_80GB", 8, 0}, {"shard", "A100_80GB", 640, 0}}},
        {"gpu:nvidia_h200_nvl:4(S:0),VramPerGpu:no_consume:141G",
         2,
         {{"gpu", "nvidia_h200_nvl", 4, 0}, {"VramPerGpu", "", (int64_t)141 << 30, 0}}},
        {"(null)", 0, {{"", "", 0, 0}}},
        {"gpu:4090:2(S:0,2)", 1, {{"gpu", "4090", 2, 0}}},
        {"shard:a40:3(0/4,2/4,0/4,1/4)", 1, {{"shard", "a40", 3, 0xa}}},
        {"gres:gpu:t4", 1, {{"gpu", "t4", 1, 0}}},
        {"gres/gpu:h100=4", 1, {{"gpu", "h100", 4, 0}}},
        {"gres:gpu", 1, {{"gpu", "", 1, 0}}},
    };
    for (int64_t i = 0; i < ZF_COUNT(cases); i++) {
        zf_gres_list list;
        zf_error error;
        assert_true(zf_gres_parse(cases[i].text, &list, &error));
        assert_int_equal(list.count, cases[i].count);
        for (int64_t j = 0; j < list.count; j++) {
            assert_string_equal(list.items[j].name, cases[i].items[j].name);
            assert_string_equal(list.items[j].type, cases[i].items[j].type);
            assert_int_equal(list.items[j].count, cases[i].items[j].count);
            assert_int_equal(list.items[j].devices, cases[i].items[j].devices);
        }
    }
}

static void gres_that_is_cut_off_or_garbled_is_refused(void **state) {
    (void)state;
    static const char *const texts[] = {"gpu:rtx3090:0(IDX:N/", "gpu:a:b:2", ":2", "gpu:2,,gpu:1"};
    for (int64_t i = 0; i < ZF_COUNT(texts); i++) {
        zf_gres_list list;
        zf_error error;
        assert_false(zf_gres_parse(texts[i], &list, &error));
        assert_error(&error, ZF_FAILED, texts[i]);
    }
}

static void host_lists_and_durations_are_read(void **state) {
    (void)state;
    json_t *hosts = zf_slurm_hosts("a[08-10,7],b,r[1-2]n[3,5]");
    assert_string_equal(zf_json_show(hosts).text, "[\"a08\", \"a09\", \"a10\", \"a7\", \"b\", "
                                                  "\"r1n3\", \"r1n5\", \"r2n3\", \"r2n5\"]");
    json_decref(hosts);
    assert_true(zf_slurm_seconds("4:57") == 297);
    assert_true(zf_slurm_seconds("01:00:01") == 3601);
    assert_true(zf_slurm_seconds("2-03:00:00") == 183600);
    assert_true(isinf(zf_slurm_seconds("UNLIMITED")));
}

static zf_slurm_node node_of(const char *fields) {
    char *line = zf_format("NodeName=n1 %s", fields);
    zf_slurm_node node;
    zf_error error;
    assert_true(zf_slurm_node_read(line, &node, &error));
    free(line);
    return node;
}

static void a_gpu_is_busy_when_it_or_a_shard_of_it_is_taken(void **state) {
    (void)state;
    static const struct {
        const char *fields;
        zf_set gpus, busy;
    } cases[] = {
        {"Gres=gpu:a:4 GresUsed=gpu:a:2(IDX:1,3),shard:0", 0xf, 0xa},
        {"Gres=gpu:2 GresUsed=gpu:1,shard:0", 0x3, 0x1},
        {"Gres=gpu:a:2,shard:a:8 GresUsed=gpu:a:0(IDX:N/A),shard:a:3(IDX:1)", 0x3, 0x2},
        {"Gres=gpu:a:3,mps:300 GresUsed=gpu:a:1(IDX:0),mps:50", 0x7, 0x3},
        {"Gres=gpu:a:2,gpu:b:1 GresUsed=gpu:a:0(IDX:N/A),gpu:b:1(IDX:0)", 0x7, 0x4},
        {"Gres=gpu:a:2(S:0),gpu:a:2(S:1) GresUsed=gpu:a:3(IDX:0-2)", 0xf, 0x7},
        {"Gres=(null) GresUsed=gpu:0,shard:0", 0, 0},
    };
    for (int64_t i = 0; i < ZF_COUNT(cases); i++) {
        zf_slurm_node node = node_of(cases[i].fields);
        assert_int_equal(zf_slurm_node_gpus(&node, ""), cases[i].gpus);
        assert_int_equal(node.busy_gpus, cases[i].busy);
        zf_slurm_node_free(&node);
    }
}

static void a_constraint_is_read_from_the_left_with_its_brackets(void **state) {
    (void)state;
    static const struct {
        const char *constraint;
        bool is_met;
    } cases[] = {{"ib", true},
                 {"i", false},
                 {"ib&amd", false},
                 {"ib,intel", true},
                 {"amd|intel", true},
                 {"intel|amd&nvme", false},
                 {"intel|(amd&nvme)", true},
                 {"[amd|intel]&ib", true},
                 {"!amd", true},
                 {"ib&!intel", false},
                 {"[amd*2&nvme*1]", true},
                 {"((((((((((ib", false}};
    for (int64_t i = 0; i < ZF_COUNT(cases); i++)
        assert_int_equal(zf_slurm_meets("intel,ib", cases[i].constraint), cases[i].is_met);
}

static void a_node_takes_jobs_unless_one_of_its_states_forbids(void **state) {
    (void)state;
    static const struct {
        const char *fields;
        bool takes_jobs;
    } cases[] = {
        {"State=IDLE", true},
        {"State=ALLOCATED+COMPLETING", true},
        {"State=IDLE+CLOUD+POWERED_DOWN", true},
        {"State=MIXED Comment=was State=DOWN", true},
        {"State=IDLE+DRAIN Reason=fan State=IDLE", false},
        {"State=DOWN+NOT_RESPONDING", false},
        {"State=IDLE*", false},
        {"State=IDLE+MAINTENANCE+RESERVED", false},
        {"State=IDLE+INVALID_REG", false},
    };
    for (int64_t i = 0; i < ZF_COUNT(cases); i++) {
        zf_slurm_node node = node_of(cases[i].fields);
        assert_int_equal(node.takes_jobs && !node.is_reserved, cases[i].takes_jobs);
        zf_slurm_node_free(&node);
    }
}

static void a_card_is_named_by_the_map_its_type_or_its_features_and_never_guessed(void **state) {
    (void)state;
    static const struct {
        const char *fields, *map, *card;
    } cases[] = {
        {"Gres=gpu:A100_80GB:8", "{}", "NVIDIA A100-SXM4-80GB"},
        {"Gres=gpu:a100:4 AvailableFeatures=a100,nvlink,vram40g", "{}", "NVIDIA A100-SXM4-40GB"},
        {"Gres=gpu:4 AvailableFeatures=ib,l40s", "{}", "NVIDIA L40S"},
        {"Gres=gpu:a100:4", "{a100: a100 80gb}", "NVIDIA A100-SXM4-80GB"},
        {"Gres=gpu:a100:4", "{a100: a100 80gb, 'n[0-3]/a100': t4}", "Tesla T4"},
        {"Gres=gpu:2", "{m*/gpu: t4, gpu: 4090}", "NVIDIA GeForce RTX 4090"},
        {"Gres=gpu:a100:4", "{A100: t4}", NULL},
        {"Gres=gpu:a100:4 AvailableFeatures=40gb,80gb", "{}", NULL},
        {"Gres=gpu:2 AvailableFeatures=vram141g,141gb", "{}", NULL},
        {"Gres=gpu:ampere:6", "{}", NULL},
        {"Gres=gpu:ada:4", "{}", NULL},
        {"Gres=gpu:ada:4 AvailableFeatures=ib,l4", "{}", "NVIDIA L4"},
        {"Gres=gpu:tesla_v100-sxm3-32gb:16", "{}", "Tesla V100-SXM2-32GB"},
        {"Gres=gpu:nvidia_h200_nvl:4(S:0)", "{}", "NVIDIA H200 NVL"},
        {"Gres=gpu:1g.10gb:28 AvailableFeatures=a100_80gb", "{}", NULL},
    };
    for (int64_t i = 0; i < ZF_COUNT(cases); i++) {
        zf_error error;
        json_t *map =
            zf_gpu_map_read(scratch_text("map.yaml", cases[i].map), &zf_built_in_catalog, &error);
        assert_non_null(map);
        zf_slurm_node node = node_of(cases[i].fields);
        const zf_gpu *card =
            zf_slurm_card(&zf_built_in_catalog, map, &node, node.kinds[0].type, &error);
        assert_string_equal(card ? card->name : "none", cases[i].card ? cases[i].card : "none");
        zf_slurm_node_free(&node);
        json_decref(map);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_of_gres_is_read),
        cmocka_unit_test(gres_that_is_cut_off_or_garbled_is_refused),
        cmocka_unit_test(host_lists_and_durations_are_read),
        cmocka_unit_test(a_gpu_is_busy_when_it_or_a_shard_of_it_is_taken),
        cmocka_unit_test(a_constraint_is_read_from_the_left_with_its_brackets),
        cmocka_unit_test(a_node_takes_jobs_unless_one_of_its_states_forbids),
        cmocka_unit_test(a_card_is_named_by_the_map_its_type_or_its_features_and_never_guessed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
