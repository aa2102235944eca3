#include "model/weight_files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "model/build.h"
#include "model/folder.h"

enum { CHUNK_ELEMENTS = 1 << 14 };

static const char head_name[] = "lm_head.weight";

/* Older versions of transformers saved these constants among the weights. */
static const char *const buffer_suffixes[] = {".attn.bias", ".attn.masked_bias",
                                              "rotary_emb.inv_freq"};

/* A model that was saved without its head lacks the first part of every name, such as "model.". */
static const char *bare_name(const zf_weight_files *files, const char *name) {
    const char *first = files->params.items[0].name;
    size_t length = strcspn(first, ".") + 1;
    return strncmp(name, first, length) == 0 ? name + length : name;
}

static zf_weight_place find_name(const zf_weight_files *files, const char *name) {
    const json_t *place = json_object_get(files->places, bare_name(files, name));
    if (!place)
        return (zf_weight_place){0};
    const zf_safetensors *file = &files->files[json_integer_value(json_array_get(place, 0))];
    return (zf_weight_place){file, &file->tensors[json_integer_value(json_array_get(place, 1))]};
}

static bool is_tied(const zf_weight_files *files, const zf_param *tensor) {
    return files->shape->tied && tensor->layer < 0 && tensor->is_by_token;
}

zf_weight_place zf_weight_files_find(const zf_weight_files *files, const zf_param *tensor) {
    zf_weight_place place = find_name(files, tensor->name);
    return !place.stored && is_tied(files, tensor) ? find_name(files, head_name) : place;
}

bool zf_weight_place_read(zf_weight_place place, int64_t first, int64_t count, float *values,
                          zf_error *error) {
    zf_dtype type = place.stored->type;
    int64_t size = zf_dtype_bytes(type), start = place.stored->start + first * size;
    if (type == ZF_FP32)
        return zf_safetensors_read(place.file, start, count * size, values, error);
    uint16_t halves[CHUNK_ELEMENTS];
    for (int64_t done = 0; done < count; done += CHUNK_ELEMENTS) {
        int64_t chunk = zf_min(CHUNK_ELEMENTS, count - done);
        if (!zf_safetensors_read(place.file, start + done * size, chunk * size, halves, error))
            return false;
        zf_to_floats(values + done, halves, type, chunk);
    }
    return true;
}

static bool add_file(zf_weight_files *files, const char *path, zf_error *error) {
    if (!zf_path_exists(path))
        return zf_fail(error, ZF_BAD_INPUT,
                       "%s: no such file, though " ZF_SHARD_INDEX_FILE
                       " names it; copy or download it again",
                       path);
    json_int_t number = files->count++;
    zf_safetensors *file = &files->files[number];
    if (!zf_safetensors_open(file, path, error))
        return false;
    for (json_int_t i = 0; i < file->count; i++) {
        const char *name = file->tensors[i].name;
        zf_weight_place earlier = find_name(files, name);
        if (earlier.stored)
            return zf_fail(error, ZF_BAD_INPUT, "%s: %s is stored twice, also as %s in %s", path,
                           name, earlier.stored->name, earlier.file->path);
        json_object_set_new(files->places, bare_name(files, name), json_pack("[II]", number, i));
    }
    return true;
}

static bool add_files(zf_weight_files *files, const char *folder, zf_error *error) {
    json_t *names = zf_folder_weight_files(folder, error);
    files->files = ZF_NEW(zf_safetensors, (int64_t)json_array_size(names));
    bool added = names != NULL;
    for (size_t i = 0; added && i < json_array_size(names); i++) {
        char *path = zf_path_absolute(folder, json_string_value(json_array_get(names, i)));
        added = add_file(files, path, error);
        free(path);
    }
    json_decref(names);
    return added;
}

static bool check_form(zf_weight_place place, const zf_param *tensor, zf_error *error) {
    const zf_stored_tensor *stored = place.stored;
    if (!stored->is_float)
        return zf_fail(error, ZF_BAD_INPUT,
                       "%s: %s is of type %s; the supported types are F32, BF16, F16",
                       place.file->path, stored->name, stored->type_name);
    json_t *expected = zf_safetensors_dimensions(tensor);
    bool agree = json_equal(stored->dimensions, expected) ||
                 zf_fail(error, ZF_BAD_INPUT,
                         "%s: %s has the shape %s, but the config makes it %s; do they belong "
                         "together?",
                         place.file->path, stored->name, zf_json_show(stored->dimensions).text,
                         zf_json_show(expected).text);
    json_decref(expected);
    return agree;
}

/* transformers unties a pair that differs, so dropping the head would train another model. */
static bool check_tie(zf_weight_place embedding, zf_weight_place head, const zf_param *tensor,
                      zf_error *error) {
    if (!head.stored || head.stored == embedding.stored)
        return true;
    if (!check_form(head, tensor, error))
        return false;
    float left[CHUNK_ELEMENTS], right[CHUNK_ELEMENTS];
    int64_t count = tensor->columns * tensor->length;
    for (int64_t done = 0; done < count; done += CHUNK_ELEMENTS) {
        int64_t chunk = zf_min(CHUNK_ELEMENTS, count - done);
        if (!zf_weight_place_read(embedding, done, chunk, left, error) ||
            !zf_weight_place_read(head, done, chunk, right, error))
            return false;
        if (memcmp(left, right, (size_t)chunk * sizeof(float)) != 0)
            return zf_fail(error, ZF_BAD_INPUT,
                           "%s: %s differs from %s, but the config ties them; set "
                           "tie_word_embeddings to false",
                           head.file->path, head.stored->name, embedding.stored->name);
    }
    return true;
}

static bool check_tensor(const zf_weight_files *files, const char *folder, const zf_param *tensor,
                         zf_error *error) {
    zf_weight_place place = zf_weight_files_find(files, tensor);
    if (!place.stored)
        return zf_fail(error, ZF_BAD_INPUT, "%s: the tensor %s is missing; %s",
                       files->count == 1 ? files->files[0].path : folder, tensor->name,
                       strcmp(tensor->name, head_name) == 0
                           ? "if the head is the embedding, set tie_word_embeddings to true"
                           : "do the weights and the config belong together?");
    return check_form(place, tensor, error) &&
           (!is_tied(files, tensor) ||
            check_tie(place, find_name(files, head_name), tensor, error));
}

static bool is_buffer(const char *name) {
    for (int64_t i = 0; i < ZF_COUNT(buffer_suffixes); i++)
        if (zf_ends_with(name, buffer_suffixes[i]))
            return true;
    return false;
}

static void note_unused(const zf_weight_files *files, const char *folder, const zf_params *used,
                        zf_console *console) {
    json_t *others = json_copy(files->places);
    json_object_del(others, head_name);
    for (int64_t i = 0; i < used->count; i++)
        json_object_del(others, bare_name(files, used->items[i].name));
    const char *name, *example = NULL;
    const json_t *place;
    int64_t count = 0;
    json_object_foreach(others, name, place) {
        if (!is_buffer(name) && count++ == 0)
            example = name;
    }
    if (count > 0)
        zf_console_note(console,
                        "%s: ignoring %" PRId64
                        " stored tensor%s that the config has no use for: %s%s",
                        folder, count, count > 1 ? "s" : "", example, count > 1 ? ", ..." : "");
    json_decref(others);
}

bool zf_weight_files_open(zf_weight_files *files, const char *folder, const zf_shape *shape,
                          zf_console *console, zf_error *error) {
    *files = (zf_weight_files){
        .shape = shape, .params = zf_shape_params(shape), .places = json_object()};
    const zf_params tensors = files->params;
    bool good = add_files(files, folder, error);
    for (int64_t i = 0; good && i < tensors.count; i++)
        good = tensors.items[i].is_new || check_tensor(files, folder, &tensors.items[i], error);
    if (good)
        note_unused(files, folder, &tensors, console);
    return good;
}

void zf_weight_files_close(zf_weight_files *files) {
    for (int64_t i = 0; i < files->count; i++)
        zf_safetensors_close(&files->files[i]);
    free(files->files);
    free(files->params.items);
    json_decref(files->places);
}
