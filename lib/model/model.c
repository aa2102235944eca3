#include "model/model.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "model/builtin.h"
#include "model/config.h"
#include "model/folder.h"
#include "model/hub.h"
#include "model/setting.h"
#include "model/short_form.h"
#include "model/trainable.h"

static bool open_mapping(const json_t *mapping, zf_model *model, zf_error *error) {
    model->config = zf_mapping_read(mapping, &model->shape, error);
    return model->config != NULL;
}

static bool read_config(const char *path, zf_model *model, zf_error *error) {
    model->config = zf_json_read(path, error);
    if (!model->config)
        return false;
    if (!zf_config_read(model->config, &model->shape, error))
        return zf_fail_in(error, "%s", path);
    zf_error obstacle;
    if (!zf_shape_check_trainable(&model->shape, &obstacle)) {
        zf_error_prefix(&obstacle, "%s", path);
        zf_shape_obstruct(&model->shape, &obstacle);
    }
    return true;
}

static bool read_pretrained_folder(zf_model *model, zf_error *error) {
    model->pretrained = true;
    char *path = zf_path_absolute(model->folder, ZF_CONFIG_FILE);
    bool read = zf_folder_check(model->folder, true, error) && read_config(path, model, error);
    free(path);
    return read;
}

static bool open_path(const char *path, zf_model *model, zf_error *error) {
    if (access(path, F_OK) != 0)
        return zf_fail(error, ZF_BAD_INPUT, "%s: %s", path,
                       errno == ENOENT ? "no such file or folder" : strerror(errno));
    if (zf_ends_with(path, ".safetensors"))
        return zf_fail(error, ZF_BAD_INPUT, "%s: name the folder that holds the weights instead",
                       path);
    model->reference = zf_path_json(path, error);
    if (!model->reference)
        return false;
    if (zf_path_is_folder(path)) {
        model->folder = zf_copy_text(path);
        return read_pretrained_folder(model, error);
    }
    model->folder = zf_path_folder(path);
    model->pretrained = zf_folder_has_safetensors(model->folder);
    return zf_folder_check(model->folder, false, error) && read_config(path, model, error);
}

/* The hub has failed a name that may never have been meant for it. */
static bool explain_unknown_name(const char *name, const char *path, zf_error *error) {
    char *parent = zf_path_folder(path);
    bool could_be_local = zf_path_is_folder(parent);
    free(parent);
    if (!could_be_local)
        return false;
    const char *nearest = zf_builtin_nearest(name);
    char *hint = nearest ? zf_format(" (did you mean %s?)", nearest) : NULL;
    zf_error_set(error, ZF_BAD_INPUT, "%s: no such file, folder or built-in shape%s; %s", name,
                 hint ? hint : "", error->message);
    free(hint);
    return false;
}

static bool open_hub_model(const char *name, const char *path, zf_console *console, zf_model *model,
                           zf_error *error) {
    model->folder = zf_hub_open(name, console, error);
    if (!model->folder)
        return explain_unknown_name(name, path, error);
    model->reference = json_string(name);
    model->hub_name = zf_copy_text(name);
    return read_pretrained_folder(model, error);
}

static bool has_file_suffix(const char *name) {
    static const char *const suffixes[] = {".json", ".yaml", ".yml", ".safetensors", ".bin"};
    for (int64_t i = 0; i < ZF_COUNT(suffixes); i++)
        if (zf_ends_with(name, suffixes[i]))
            return true;
    return false;
}

static bool open_name(const char *name, const char *folder, zf_console *console, zf_model *model,
                      zf_error *error) {
    char *path = zf_path_absolute(folder, name);
    json_t *builtin = zf_builtin_shape(name);
    bool opened;
    if (builtin && !zf_folder_has(path, ZF_CONFIG_FILE)) {
        model->reference = json_string(name);
        opened = open_mapping(builtin, model, error);
    } else if (zf_path_exists(path) || has_file_suffix(name) || !zf_hub_is_name(name)) {
        opened = open_path(path, model, error);
    } else {
        opened = open_hub_model(name, path, console, model, error);
    }
    json_decref(builtin);
    free(path);
    return opened;
}

static bool open_reference(const json_t *reference, const char *folder, zf_console *console,
                           zf_model *model, zf_error *error) {
    if (json_is_object(reference)) {
        model->reference = json_deep_copy(reference);
        return open_mapping(reference, model, error);
    }
    if (json_string_length(reference) > 0)
        return open_name(json_string_value(reference), folder, console, model, error);
    return zf_fail(error, ZF_BAD_INPUT,
                   "found %s; expected a folder, a config.json, a built-in shape, a hub name or a "
                   "mapping",
                   zf_json_show(reference).text);
}

static void note_omissions(const zf_model *model, zf_console *console) {
    if (zf_setting(model->config, "text_config"))
        zf_console_note(console, "text_config: only the text model is counted");
    if (zf_setting(model->config, "quantization_config"))
        zf_console_note(console, "quantization_config: the weights are counted unquantized");
}

bool zf_model_open(const json_t *reference, const char *folder, zf_console *console,
                   zf_model *model, zf_error *error) {
    zf_model opened = {0};
    if (!open_reference(reference, folder, console, &opened, error)) {
        zf_model_free(&opened);
        return false;
    }
    note_omissions(&opened, console);
    *model = opened;
    return true;
}

bool zf_model_fetch(const zf_model *model, bool with_weights, zf_console *console,
                    zf_error *error) {
    return !model->hub_name ||
           zf_hub_complete(model->hub_name, model->folder, with_weights, console, error);
}

void zf_model_free(zf_model *model) {
    json_decref(model->config);
    json_decref(model->reference);
    json_decref(model->classes);
    json_decref(model->padding_text);
    free(model->folder);
    free(model->hub_name);
    *model = (zf_model){0};
}
