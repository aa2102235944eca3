/* All of a saved model but its weights. */
#include <stdlib.h>

#include "base/file.h"
#include "base/json.h"
#include "base/path.h"
#include "model/family.h"
#include "model/folder.h"
#include "model/objective.h"
#include "model/rope.h"
#include "model/tokenizer_settings.h"

/* Readers do not agree on defaults, so every size is spelt out. */
static void describe_shape(const zf_shape *shape, json_t *config) {
    json_t *sizes = json_object();
    zf_fields_write(sizes, shape->family->fields, shape);
    json_object_update_missing_new(config, sizes);
    if (shape->positions == ZF_ROTARY_POSITIONS)
        zf_rope_write(config, shape);
    else /* llama.cpp takes GPT-2's context from a key that transformers has dropped */
        json_object_set_new(config, "n_ctx", json_integer(shape->max_positions));
}

static json_t *saved_config(const zf_model *model, zf_dtype type) {
    static const char *const torch_names[] = {
        [ZF_FP32] = "float32", [ZF_BF16] = "bfloat16", [ZF_FP16] = "float16"};
    json_t *config = json_deep_copy(model->config);
    describe_shape(&model->shape, config);
    /* transformers reads `dtype`, and before version 4.56 `torch_dtype`. */
    json_object_update_new(config,
                           json_pack("{s:[s], s:s, s:s}", "architectures",
                                     model->shape.family->architectures[model->shape.head], "dtype",
                                     torch_names[type], "torch_dtype", torch_names[type]));
    /* These point at the original's place, code and files. */
    json_object_del(config, "_name_or_path");
    json_object_del(config, "auto_map");
    json_object_del(config, "transformers_weights");
    return config;
}

static bool copy_file(const char *name, const char *from, const char *to, zf_error *error) {
    char *source = zf_path_absolute(from, name), *target = zf_path_absolute(to, name);
    zf_bytes bytes = {0};
    bool copied = zf_file_read(source, &bytes, error) && zf_make_parent(target, error) &&
                  zf_file_write(target, bytes.data, bytes.size, error);
    free(bytes.data);
    free(source);
    free(target);
    return copied;
}

static bool copy_companions(const char *from, const char *to, zf_error *error) {
    json_t *names = zf_folder_companions(from);
    bool copied = true;
    for (size_t i = 0; copied && i < json_array_size(names); i++)
        copied = copy_file(json_string_value(json_array_get(names, i)), from, to, error);
    json_decref(names);
    return copied;
}

bool zf_model_save_description(const zf_model *model, zf_dtype type, const char *folder,
                               zf_error *error) {
    if (!zf_make_folders(folder, error) || !copy_companions(model->folder, folder, error) ||
        !zf_tokenizer_settings_mend(folder, error))
        return false;
    char *path = zf_path_absolute(folder, ZF_CONFIG_FILE);
    json_t *config = saved_config(model, type);
    const zf_objective *objective = zf_objective_of(&model->shape);
    bool written = (!objective->save || objective->save(model, config, folder, error)) &&
                   zf_json_save(path, config, error);
    json_decref(config);
    free(path);
    return written;
}
