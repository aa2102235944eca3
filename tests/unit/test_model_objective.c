/* The rows of the table of objectives, and what any family may leave to the general code. */
#include "model_support.h"

#include "model/family.h"
#include "model/objective.h"

enum { NONE = ZF_NO_LABEL, PAD = 9, LENGTH = 5 };

static void assert_targets(zf_head_kind head, zf_record record, const int32_t expected[LENGTH],
                           int64_t count) {
    zf_model model = {.padding_id = PAD};
    int32_t targets[LENGTH] = {0};
    assert_int_equal(zf_objectives[head].targets(&model, &record, targets), count);
    assert_memory_equal(targets, expected, sizeof targets);
    assert_int_equal(zf_objectives[head].targets(&model, &record, NULL), count);
}

static void a_position_predicts_the_next_label(void **state) {
    (void)state;
    const int32_t ids[] = {1, 2, 3, 4, 5}, labels[] = {1, NONE, 3, NONE, 5};
    assert_targets(ZF_LANGUAGE_HEAD, (zf_record){ids, labels, LENGTH, .class_index = 0},
                   (int32_t[]){NONE, 3, NONE, 5, NONE}, 2);
}

static void a_classifier_reads_the_last_token_that_is_not_padding(void **state) {
    (void)state;
    const int32_t padded[] = {1, PAD, 3, PAD, PAD}, blank[] = {PAD, PAD, PAD, PAD, PAD};
    assert_targets(ZF_CLASSIFIER_HEAD, (zf_record){padded, padded, LENGTH, .class_index = 7},
                   (int32_t[]){NONE, NONE, 7, NONE, NONE}, 1);
    assert_targets(ZF_CLASSIFIER_HEAD, (zf_record){blank, blank, LENGTH, .class_index = 7},
                   (int32_t[]){7, NONE, NONE, NONE, NONE}, 1);
}

static void a_family_with_no_classifier_in_transformers_is_refused_that_task(void **state) {
    (void)state;
    zf_family family = *shape_of("zf-demo").family;
    family.architectures[ZF_CLASSIFIER_HEAD] = NULL;
    zf_model model = {.shape = zf_family_shape(&family)};
    zf_error error;
    assert_true(zf_model_set_task(&model, "lm", &error));
    assert_false(zf_model_set_task(&model, "classify", &error));
    assert_error(&error, ZF_BAD_INPUT, "task: found \"classify\"");
}

static void scales_are_neutral_unless_a_family_sets_them(void **state) {
    (void)state;
    static const zf_field fields[] = {ZF_FIELD("stretch", NUMBER, scales.residual), {0}};
    zf_family family = {.fields = {fields}, .defaults = {.scales = {.logits = 0.5}}};
    zf_shape shape = zf_family_shape(&family);
    json_t *config = json_pack("{s:f}", "stretch", 0.25);
    zf_error error;
    assert_true(zf_fields_read(config, family.fields, &shape, &error));
    zf_scales expected = {.embedding = 1, .attention = 0, .residual = 0.25, .logits = 0.5};
    assert_memory_equal(&shape.scales, &expected, sizeof expected);
    json_decref(config);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_position_predicts_the_next_label),
        cmocka_unit_test(a_classifier_reads_the_last_token_that_is_not_padding),
        cmocka_unit_test(a_family_with_no_classifier_in_transformers_is_refused_that_task),
        cmocka_unit_test(scales_are_neutral_unless_a_family_sets_them),
    };
    return cmocka_run_group_tests(tests, use_empty_offline_hub, NULL);
}
