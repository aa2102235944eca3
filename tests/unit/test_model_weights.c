#include "model_support.h"

#include <math.h>
#include <unistd.h>

#include "base/integers.h"
#include "base/memory.h"
#include "model/folder.h"
#include "model/safetensors.h"
#include "model/save.h"
#include "model/weights.h"

/* No side is a multiple of the transposition's tile, and most are longer than one. */
static const char odd_shape[] = "{'family': 'qwen2', 'layers': 2, 'hidden': 70, 'heads': 5, "
                                "'kv_heads': 1, 'ffn': 99, 'vocab': 301}";

static const char tied_config[] =
    "{'model_type': 'llama', 'num_hidden_layers': 1, 'hidden_size': 2, 'num_attention_heads': 1, "
    "'intermediate_size': 3, 'vocab_size': 4, 'tie_word_embeddings': true}";

static const char embedding[] = "model.embed_tokens.weight";

/* Every parameter, asked for `run` columns at a time. */
static float *read_all(const zf_model *model, uint64_t seed, int64_t run) {
    zf_error error;
    zf_weights *weights = zf_weights_open(model, seed, NULL, &error);
    if (!weights)
        fail_msg("%s", error.message);
    float *values = ZF_NEW(float, zf_shape_parameters(&model->shape));
    zf_params tensors = zf_shape_params(&model->shape);
    for (const zf_param *tensor = tensors.items; tensor < tensors.items + tensors.count; tensor++)
        for (int64_t first = 0; first < tensor->columns; first += run)
            assert_true(zf_weights_read(weights, tensor, first,
                                        zf_min(run, tensor->columns - first),
                                        values + tensor->offset + first * tensor->length, &error));
    free(tensors.items);
    zf_weights_close(weights);
    return values;
}

static void save(const zf_model *model, const void *values, zf_dtype type, const char *folder) {
    zf_error error;
    zf_weights_writer *writer = zf_weights_writer_open(folder, model, NULL, type, &error);
    zf_params tensors = zf_shape_params(&model->shape);
    for (const zf_param *tensor = tensors.items; tensor < tensors.items + tensors.count; tensor++) {
        int64_t run = tensor->transposed ? tensor->columns : 1;
        for (int64_t first = 0; first < tensor->columns; first += run)
            assert_true(zf_weights_write(
                writer, tensor, run,
                zf_element(values, type, tensor->offset + first * tensor->length), &error));
    }
    assert_false(zf_folder_has(folder, ZF_WEIGHTS_FILE));
    assert_true(zf_weights_writer_commit(writer, &error));
    assert_true(zf_model_save_metadata(model, type, folder, &error));
    free(tensors.items);
}

static void a_weight_is_refused_exactly_when_its_type_cannot_hold_it(void **state) {
    (void)state;
    static const float tried[] = {65519, -65520, 0x1.fefffep127F, 0x1.ffp127F, INFINITY, NAN};
    zf_model drawn = open_model(odd_shape);
    float *values = read_all(&drawn, 1, 1000), *read = ZF_NEW(float, 70 * 301);
    zf_params tensors = zf_shape_params(&drawn.shape);
    for (int64_t i = 0; i < ZF_COUNT(tried); i++) {
        const zf_param *tensor = &tensors.items[i];
        values[tensor->offset + (i * 31 + 5) % tensor->length] = tried[i];
    }
    save(&drawn, values, ZF_FP32, scratch_path("spoilt"));
    zf_model model = open_model("spoilt");
    zf_error error;
    zf_weights *weights = zf_weights_open(&model, 1, NULL, &error);
    for (zf_dtype type = ZF_FP32; type <= ZF_FP16; type++) {
        zf_weights_set_precision(weights, type);
        for (int64_t i = 0; i < ZF_COUNT(tried); i++) {
            float narrowed, rounded;
            zf_from_floats(&narrowed, type, &tried[i], 1);
            zf_to_floats(&rounded, &narrowed, type, 1);
            const zf_param *tensor = &tensors.items[i];
            assert_int_equal(zf_weights_read(weights, tensor, 0, tensor->columns, read, &error),
                             isfinite(rounded) != 0);
        }
    }
    zf_weights_close(weights);
    zf_model_free(&model);
    zf_model_free(&drawn);
    free(tensors.items);
    free(values);
    free(read);
}

static void write_file(const char *name, const char *header, const void *data, int64_t bytes) {
    int64_t length = (int64_t)strlen(header);
    char *file = ZF_NEW(char, 8 + length + bytes + 1);
    memcpy(file, &length, 8);
    memcpy(file + 8, header, (size_t)length + 1);
    if (data)
        memcpy(file + 8 + length, data, (size_t)bytes);
    scratch_bytes(name, file, 8 + length + bytes);
    free(file);
}

/* Makes "tied" an empty model folder, and returns the dimensions of its tensors by name. */
static json_t *start_folder(void) {
    scratch_json("tied/config.json", tied_config);
    unlink(scratch_path("tied/" ZF_WEIGHTS_FILE));
    unlink(scratch_path("tied/" ZF_SHARD_INDEX_FILE));
    zf_model model = open_model("tied");
    zf_params tensors = zf_shape_params(&model.shape);
    json_t *listing = json_object();
    for (int64_t i = 0; i < tensors.count; i++)
        json_object_set_new(listing, tensors.items[i].name,
                            zf_safetensors_dimensions(&tensors.items[i]));
    free(tensors.items);
    zf_model_free(&model);
    return listing;
}

/* Each tensor counts 0, 1, 2, ... in the file's order; the head counts from `head_start`. */
static void store(const char *file, json_t *listing, int head_start) {
    float data[256];
    int used = 0;
    json_t *header = json_object(), *dimensions;
    const char *name;
    json_object_foreach(listing, name, dimensions) {
        int rows = 0, columns = 1;
        json_unpack(dimensions, json_array_size(dimensions) == 1 ? "[i]" : "[ii]", &rows, &columns);
        json_object_set_new(header, name,
                            json_pack("{s:s, s:O, s:[ii]}", "dtype", "F32", "shape", dimensions,
                                      "data_offsets", 4 * used, 4 * (used + rows * columns)));
        for (int i = 0; i < rows * columns; i++)
            data[used++] = (float)(i + (zf_starts_with(name, "lm_head") ? head_start : 0));
    }
    char *text = json_dumps(header, 0);
    write_file(file, text, data, 4 * used);
    free(text);
    json_decref(header);
}

static void assert_folder_refused(const char *words) {
    zf_model model = open_model("tied");
    zf_error error;
    assert_null(zf_weights_open(&model, 0, NULL, &error));
    assert_error(&error, ZF_BAD_INPUT, words);
    zf_model_free(&model);
}

static void assert_folder_loads(float first_value) {
    zf_model model = open_model("tied");
    float *values = read_all(&model, 0, INT32_MAX);
    assert_true(values[0] == first_value && values[7] == first_value + 7);
    static const float query_by_columns[] = {0, 2, 1, 3};
    assert_memory_equal(values + 10, query_by_columns, sizeof query_by_columns);
    free(values);
    zf_model_free(&model);
}

static void initial_weights_depend_on_the_seed_and_not_on_the_reads(void **state) {
    (void)state;
    zf_model model = open_model(odd_shape);
    size_t bytes = (size_t)zf_shape_parameters(&model.shape) * sizeof(float);
    float *whole = read_all(&model, 1, INT32_MAX), *pieces = read_all(&model, 1, 7);
    float *other = read_all(&model, 2, INT32_MAX);
    assert_memory_equal(whole, pieces, bytes);
    assert_memory_not_equal(whole, other, bytes);
    assert_memory_not_equal(whole, whole + 70, 70 * sizeof(float));
    free(whole);
    free(pieces);
    free(other);
    zf_model_free(&model);
}

static void saved_weights_come_back_bit_for_bit(void **state) {
    (void)state;
    zf_model model = open_model(odd_shape);
    int64_t count = zf_shape_parameters(&model.shape);
    for (zf_dtype type = ZF_FP32; type <= ZF_BF16; type++) {
        float *values = read_all(&model, 1, INT32_MAX);
        zf_from_floats(values, type, values, count);
        save(&model, values, type, scratch_path(zf_dtype_name(type)));
        zf_model saved = open_model(zf_dtype_name(type));
        for (int64_t run = 33; run < 400; run += 300) {
            float *loaded = read_all(&saved, 0, run);
            zf_from_floats(loaded, type, loaded, count);
            assert_memory_equal(loaded, values, (size_t)(count * zf_dtype_bytes(type)));
            free(loaded);
        }
        free(values);
        zf_model_free(&saved);
    }
    zf_model_free(&model);
}

static void a_discarded_writer_leaves_nothing(void **state) {
    (void)state;
    zf_model model = open_model(odd_shape);
    zf_error error;
    const char *folder = scratch_path("discarded");
    zf_weights_writer_discard(zf_weights_writer_open(folder, &model, NULL, ZF_FP32, &error));
    assert_int_equal(rmdir(folder), 0);
    zf_model_free(&model);
}

static void a_tied_matrix_may_be_stored_under_either_name_or_both(void **state) {
    (void)state;
    json_t *listing = start_folder();
    store("tied/" ZF_WEIGHTS_FILE, listing, 0);
    assert_folder_loads(0);
    json_object_set(listing, "lm_head.weight", json_object_get(listing, embedding));
    store("tied/" ZF_WEIGHTS_FILE, listing, 0);
    assert_folder_loads(0);
    store("tied/" ZF_WEIGHTS_FILE, listing, 100);
    assert_folder_refused("set tie_word_embeddings to false");
    json_object_del(listing, embedding);
    store("tied/" ZF_WEIGHTS_FILE, listing, 100);
    assert_folder_loads(100);
    json_decref(listing);
}

static void a_missing_misshapen_or_repeated_tensor_is_named(void **state) {
    (void)state;
    json_t *listing = start_folder();
    json_object_set_new(listing, "norm.weight", json_pack("[i]", 3));
    store("tied/" ZF_WEIGHTS_FILE, listing, 0);
    assert_folder_refused("norm.weight is stored twice");
    json_object_del(listing, "model.norm.weight");
    store("tied/" ZF_WEIGHTS_FILE, listing, 0);
    assert_folder_refused("norm.weight has the shape [3], but the config makes it [2]");
    json_object_del(listing, "norm.weight");
    store("tied/" ZF_WEIGHTS_FILE, listing, 0);
    assert_folder_refused("model.safetensors: the tensor model.norm.weight is missing");
    json_decref(listing);
}

static void unused_tensors_are_noted_unless_they_are_known_buffers(void **state) {
    (void)state;
    json_t *listing = start_folder();
    json_object_update_new(listing, json_pack("{s:[i], s:[i], s:[i]}", "h.0.attn.bias", 1,
                                              "model.layers.0.self_attn.rotary_emb.inv_freq", 1,
                                              "score.weight", 2));
    store("tied/" ZF_WEIGHTS_FILE, listing, 0);
    char notes[1024] = "";
    zf_console console = {.stream = fmemopen(notes, sizeof notes, "w"), .program = "test"};
    zf_model model = open_model("tied");
    zf_error error;
    zf_weights_close(zf_weights_open(&model, 0, &console, &error));
    fclose(console.stream);
    assert_non_null(
        strstr(notes, "1 stored tensor that the config has no use for: score.weight\n"));
    zf_model_free(&model);
    json_decref(listing);
}

static void a_carried_tensor_counts_toward_the_saved_bytes(void **state) {
    (void)state;
    json_t *listing = start_folder();
    json_object_set_new(listing, "mtp.fc.weight", json_pack("[ii]", 3, 5));
    store("tied/" ZF_WEIGHTS_FILE, listing, 0);
    zf_model model = open_model("tied");
    zf_error error;
    zf_weights *weights = zf_weights_open(&model, 0, NULL, &error);
    zf_weights_complete(weights, &model, ZF_BF16);
    assert_int_equal(model.carried_bytes, 3 * 5 * sizeof(float));
    zf_weights_close(weights);
    zf_model_free(&model);
    json_decref(listing);
}

static void only_the_shards_that_the_index_names_are_loaded(void **state) {
    (void)state;
    json_t *rest = start_folder();
    json_t *first = json_pack("{s:O}", embedding, json_object_get(rest, embedding));
    json_object_del(rest, embedding);
    const char *index = "tied/" ZF_SHARD_INDEX_FILE;
    scratch_json(index, "{'weight_map': {'a': '1.safetensors', 'b': '2.safetensors'}}");
    scratch_text("tied/stray.safetensors", "rubbish");
    store("tied/1.safetensors", first, 0);
    assert_folder_refused("2.safetensors: no such file");
    store("tied/2.safetensors", rest, 0);
    assert_folder_loads(0);
    scratch_json(index, "{'weight_map': {'a': '../tied/1.safetensors'}}");
    assert_folder_refused("expected the name of a file in this folder");
    scratch_json(index, "{'weight_map': {'a': '..'}}");
    assert_folder_refused("expected the name of a file in this folder");
    scratch_json(index, "{}");
    assert_folder_refused("index.json: weight_map: found nothing");
    json_decref(first);
    json_decref(rest);
}

static void a_folder_without_safetensors_says_what_it_lacks(void **state) {
    (void)state;
    json_decref(start_folder());
    assert_folder_refused("found neither model.safetensors nor model.safetensors.index.json");
    scratch_text("tied/pytorch_model.bin", "");
    assert_folder_refused("only pytorch_model.bin");
}

static void a_file_cut_off_anywhere_is_refused(void **state) {
    (void)state;
    json_t *listing = start_folder();
    store("tied/" ZF_WEIGHTS_FILE, listing, 0);
    FILE *file = fopen(scratch_path("tied/" ZF_WEIGHTS_FILE), "r+");
    assert_int_equal(fseek(file, 0, SEEK_END), 0);
    for (long size = ftell(file) - 1; size >= 0; size--) {
        assert_int_equal(ftruncate(fileno(file), size), 0);
        assert_folder_refused("model.safetensors: the file is cut off");
    }
    fclose(file);
    json_decref(listing);
}

static void a_header_that_lies_is_refused(void **state) {
    (void)state;
    static const struct {
        const char *header, *words;
    } rows[] = {
        {"{'a': ", "bad header"},
        {"[]", "expected an object"},
        {"{'a': 1}", "a is described as 1"},
        {"{'a': {'dtype': 'F32', 'shape': [-2], 'data_offsets': [0, 8]}}", "a is described as"},
        {"{'a': {'dtype': 'F32', 'shape': [2], 'data_offsets': [-8, 0]}}", "a is described as"},
        {"{'a': {'dtype': 'F32', 'shape': [3], 'data_offsets': [0, 8]}}", "is given 8 bytes"},
        {"{'a': {'dtype': 'F32', 'shape': [4611686018427387906], 'data_offsets': [0, 8]}}",
         "is given 8 bytes"},
        {"{'a': {'dtype': 'U8', 'shape': [8], 'data_offsets': [0, 9223372036854775807]}}",
         "cut off"},
        {"{'a': {'dtype': 'F32', 'shape': [1], 'data_offsets': [4, 8]}}", "follows a gap"},
        {"{'a': {'dtype': 'F32', 'shape': [1], 'data_offsets': [0, 4]}}", "4 bytes follow"},
        {"{'a': {'dtype': 'F32', 'shape': [2], 'data_offsets': [0, 8]}, "
         "'b': {'dtype': 'F32', 'shape': [1], 'data_offsets': [4, 8]}}",
         "b overlaps"},
        {"{'lm_head.weight': {'dtype': 'I8', 'shape': [4, 2], 'data_offsets': [0, 8]}}",
         "is of type I8"},
    };
    json_decref(start_folder());
    for (int64_t i = 0; i < ZF_COUNT(rows); i++) {
        char *header = double_quoted(rows[i].header);
        write_file("tied/" ZF_WEIGHTS_FILE, header, NULL, 8);
        assert_folder_refused(rows[i].words);
        free(header);
    }
    scratch_text("tied/" ZF_WEIGHTS_FILE, "<html>Not found</html>");
    assert_folder_refused("not a safetensors file");
    scratch_text("tied/" ZF_WEIGHTS_FILE, "version https://git-lfs.github.com/spec/v1\n");
    assert_folder_refused("git lfs pull");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(initial_weights_depend_on_the_seed_and_not_on_the_reads),
        cmocka_unit_test(saved_weights_come_back_bit_for_bit),
        cmocka_unit_test(a_weight_is_refused_exactly_when_its_type_cannot_hold_it),
        cmocka_unit_test(a_discarded_writer_leaves_nothing),
        cmocka_unit_test(a_tied_matrix_may_be_stored_under_either_name_or_both),
        cmocka_unit_test(a_missing_misshapen_or_repeated_tensor_is_named),
        cmocka_unit_test(unused_tensors_are_noted_unless_they_are_known_buffers),
        cmocka_unit_test(a_carried_tensor_counts_toward_the_saved_bytes),
        cmocka_unit_test(only_the_shards_that_the_index_names_are_loaded),
        cmocka_unit_test(a_folder_without_safetensors_says_what_it_lacks),
        cmocka_unit_test(a_file_cut_off_anywhere_is_refused),
        cmocka_unit_test(a_header_that_lies_is_refused),
    };
    return cmocka_run_group_tests(tests, use_empty_offline_hub, NULL);
}
