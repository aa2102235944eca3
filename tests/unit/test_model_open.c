#include "model_support.h"

#include "base/json.h"
#include "model/folder.h"
#include "model/hub/environment.h"
#include "model/save.h"

static const char config[] = "{'model_type': 'gpt2', 'n_layer': 1, 'torch_dtype': 'float16', "
                             "'architectures': ['GPT2Model'], '_name_or_path': 'elsewhere'}";

static void a_folder_is_pretrained_and_is_referred_to_by_its_absolute_path(void **state) {
    (void)state;
    scratch_json("folder/config.json", config);
    zf_model model = open_model("folder");
    assert_true(model.pretrained);
    assert_null(model.hub_name);
    assert_string_equal(model.folder, scratch_path("folder"));
    assert_string_equal(json_string_value(model.reference), scratch_path("folder"));
    zf_model_free(&model);
}

static void a_config_is_pretrained_exactly_when_safetensors_lie_beside_it(void **state) {
    (void)state;
    scratch_json("beside/small.json", config);
    for (int pretrained = 0; pretrained < 2; pretrained++) {
        zf_model model = open_model("beside/small.json");
        assert_int_equal(model.pretrained, pretrained);
        assert_string_equal(model.folder, scratch_path("beside"));
        zf_model_free(&model);
        scratch_text("beside/model.safetensors", "");
    }
}

static void a_model_folder_wins_over_the_built_in_shape_of_its_name(void **state) {
    (void)state;
    scratch_text("zf-demo/notes.txt", "");
    zf_model model = open_model("zf-demo");
    assert_true(!model.pretrained && !model.folder && model.shape.hidden == 96);
    zf_model_free(&model);
    scratch_json("zf-demo/config.json", config);
    model = open_model("zf-demo");
    assert_true(model.pretrained && model.shape.hidden == 768);
    zf_model_free(&model);
}

static void a_missing_path_is_not_blamed_on_the_hub(void **state) {
    (void)state;
    assert_model_refused("./gone", "gone: no such file or folder");
    assert_model_refused("a/b/c", "a/b/c: no such file or folder");
    assert_model_refused("gone/config.json", "gone/config.json: no such file or folder");
    scratch_text("models/README", "");
    assert_model_refused("models/gone", "models/gone: no such file, folder or built-in name");
    assert_model_refused("./models", "models/config.json: cannot open");
    assert_model_refused("", "expected a folder");
}

static void a_bad_config_is_named(void **state) {
    (void)state;
    scratch_json("cut.json", "{'model_type': 'gp");
    assert_model_refused("cut.json", "cut.json: line 1");
    scratch_json("t5.json", "{'model_type': 't5'}");
    assert_untrainable("t5.json", "t5.json: model_type: found \"t5\"");
    scratch_json("list.json", "[]");
    assert_model_refused("list.json", "list.json: model_type: found nothing");
    scratch_text("model.safetensors", "");
    assert_model_refused("model.safetensors", "name the folder");
}

static void offline_a_hub_name_is_looked_for_in_the_cache_alone(void **state) {
    (void)state;
    assert_model_refused("owner/tiny", "unset HF_HUB_OFFLINE");
    assert_model_refused("gpt2", "config.json of gpt2 is not in the cache");
    scratch_text("cache/models--owner--tiny/refs/main", "abc123");
    scratch_json("cache/models--owner--tiny/snapshots/abc123/config.json", config);
    zf_model model = open_model("owner/tiny");
    assert_true(model.pretrained);
    assert_string_equal(model.hub_name, "owner/tiny");
    assert_string_equal(model.folder, scratch_path("cache/models--owner--tiny/snapshots/abc123"));
    zf_error error;
    assert_true(zf_model_fetch(&model, false, NULL, &error));
    assert_false(zf_model_fetch(&model, true, NULL, &error));
    assert_error(&error, ZF_BAD_INPUT, "model.safetensors of owner/tiny is not in the cache");
    scratch_text("cache/models--owner--tiny/snapshots/abc123/model.safetensors", "");
    assert_true(zf_model_fetch(&model, true, NULL, &error));
    zf_model_free(&model);
}

/* With one key more or less, --resume would take it for another model. */
static void a_built_in_shape_has_the_config_that_saved_runs_know_it_by(void **state) {
    (void)state;
    zf_model model = open_model("gpt2-124m");
    json_t *saved = json_loads(
        "{\"model_type\": \"gpt2\", \"bos_token_id\": null, \"eos_token_id\": null, \"n_layer\": "
        "12, \"n_embd\": 768, \"n_head\": 12, \"n_positions\": 1024, \"n_inner\": 3072, "
        "\"vocab_size\": 50257, \"tie_word_embeddings\": true, \"add_cross_attention\": false, "
        "\"layer_norm_epsilon\": 1e-05, \"resid_pdrop\": 0.1, \"attn_pdrop\": 0.1}",
        0, NULL);
    assert_true(zf_json_same(model.config, saved));
    json_decref(saved);
    zf_model_free(&model);
}

static void assert_cache_moves_on_unsetting(const char *variable, const char *cache) {
    unsetenv(variable);
    zf_hub_environment environment = zf_hub_environment_read();
    assert_string_equal(environment.cache, scratch_path(cache));
    zf_hub_environment_free(&environment);
}

static void the_most_specific_variable_places_the_cache(void **state) {
    setenv("HOME", scratch_path("user"), 1);
    setenv("XDG_CACHE_HOME", scratch_path("xdg"), 1);
    assert_cache_moves_on_unsetting("HUGGINGFACE_HUB_CACHE", "cache");
    assert_cache_moves_on_unsetting("HF_HUB_CACHE", "home/hub");
    assert_cache_moves_on_unsetting("HF_HOME", "xdg/huggingface/hub");
    assert_cache_moves_on_unsetting("XDG_CACHE_HOME", "user/.cache/huggingface/hub");
    use_empty_offline_hub(state);
}

static void a_saved_description_has_the_new_type_the_tokenizer_and_no_shard_index(void **state) {
    (void)state;
    scratch_json("source/config.json", config);
    scratch_text("source/tokenizer.json", "{}");
    scratch_text("source/chat_template.jinja", "{{ messages }}");
    scratch_text("source/additional_chat_templates/tool_use.jinja", "{{ tools }}");
    scratch_text("source/model.safetensors.index.json", "{}");
    zf_model model = open_model("source");
    zf_error error;
    const char *saved = scratch_path("new/saved");
    assert_true(zf_model_save_metadata(&model, ZF_BF16, saved, &error));
    assert_true(zf_folder_has(saved, "tokenizer.json"));
    assert_true(zf_folder_has(saved, "chat_template.jinja"));
    assert_true(zf_folder_has(saved, "additional_chat_templates/tool_use.jinja"));
    assert_false(zf_folder_has(saved, "model.safetensors.index.json"));
    json_t *found = zf_json_read(scratch_path("new/saved/config.json"), &error);
    json_t *expected = json_pack("{s:s, s:i, s:i, s:s, s:s, s:[s]}", "model_type", "gpt2",
                                 "n_layer", 1, "n_ctx", 1024, "dtype", "bfloat16", "torch_dtype",
                                 "bfloat16", "architectures", "GPT2LMHeadModel");
    const char *key;
    json_t *value;
    json_object_foreach(expected, key, value) {
        assert_true(json_equal(json_object_get(found, key), value));
    }
    json_decref(found);
    json_decref(expected);
    zf_model_free(&model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_folder_is_pretrained_and_is_referred_to_by_its_absolute_path),
        cmocka_unit_test(a_config_is_pretrained_exactly_when_safetensors_lie_beside_it),
        cmocka_unit_test(a_model_folder_wins_over_the_built_in_shape_of_its_name),
        cmocka_unit_test(a_built_in_shape_has_the_config_that_saved_runs_know_it_by),
        cmocka_unit_test(a_missing_path_is_not_blamed_on_the_hub),
        cmocka_unit_test(a_bad_config_is_named),
        cmocka_unit_test(offline_a_hub_name_is_looked_for_in_the_cache_alone),
        cmocka_unit_test(the_most_specific_variable_places_the_cache),
        cmocka_unit_test(a_saved_description_has_the_new_type_the_tokenizer_and_no_shard_index),
    };
    return cmocka_run_group_tests(tests, use_empty_offline_hub, NULL);
}
