#include "model/inventory.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "model/adapter.h"
#include "model/build.h"
#include "model/family.h"
#include "model/folder.h"

enum { CHUNK_ELEMENTS = 1 << 14, FINGERPRINT_ELEMENTS = 4096 };

/* Finding */

/* A model that was saved without its head lacks the first part of every name, such as "model.". */
static char *key_of(const zf_inventory *self, const char *stored) {
    const char *first = self->params.items[0].name;
    size_t length = strcspn(first, ".") + 1;
    char *name = zf_name_in_graph(stored);
    if (strncmp(name, first, length) == 0)
        memmove(name, name + length, strlen(name + length) + 1);
    return name;
}

static zf_inventory_item *item_named(const zf_inventory *self, const char *name) {
    char *key = key_of(self, name);
    const json_t *place = json_object_get(self->places, key);
    free(key);
    return place ? &self->items[json_integer_value(place)] : NULL;
}

static bool is_tied(const zf_inventory *self, const zf_param *tensor) {
    return self->model->shape.tied && tensor->layer < 0 && tensor->is_by_token;
}

/* A tied embedding may be stored as the head. */
static zf_inventory_item *locate(const zf_inventory *self, const zf_param *tensor) {
    zf_inventory_item *item = item_named(self, tensor->name);
    return !item && is_tied(self, tensor) ? item_named(self, ZF_HEAD_NAME) : item;
}

zf_stored zf_inventory_find(const zf_inventory *inventory, const zf_param *tensor) {
    const zf_inventory_item *item = locate(inventory, tensor);
    return item ? item->stored : (zf_stored){0};
}

bool zf_inventory_stacks(const zf_inventory *inventory, const zf_param *tensor) {
    const zf_shape *shape = &inventory->model->shape;
    return tensor->experts.count > 0 &&
           (!shape->family->expert_names.module ||
            item_named(inventory, zf_slab_of(shape, tensor, true, 0).own.name));
}

/* Listing */

/* It takes the place of any item of that name. */
static void add_item(zf_inventory *self, const char *name, zf_stored stored) {
    zf_inventory_item *earlier = item_named(self, name);
    if (earlier) {
        earlier->stored = stored;
        return;
    }
    zf_inventory_item item = {stored, key_of(self, name), ZF_UNCLAIMED};
    zf_set_integer(self->places, item.key, self->count);
    ZF_APPEND(self->items, self->count, self->capacity, item);
}

static bool add_file(zf_inventory *self, const char *path, zf_error *error) {
    if (!zf_path_exists(path))
        return zf_refuse(error,
                         "%s: no such file, though " ZF_SHARD_INDEX_FILE
                         " names it; copy or download it again",
                         path);
    zf_safetensors *file = &self->files[self->file_count++];
    if (!zf_safetensors_open(file, path, error))
        return false;
    for (const zf_stored_tensor *each = file->tensors; each < file->tensors + file->count; each++) {
        /* MXFP4's codes stand for the tensor that they expand to. */
        size_t suffix = zf_ends_with(each->name, "_proj_blocks") ? strlen("_blocks") : 0;
        char *name = zf_format("%.*s", (int)(strlen(each->name) - suffix), each->name);
        const zf_inventory_item *earlier = item_named(self, name);
        if (!earlier)
            add_item(self, name, (zf_stored){.file = file, .tensor = each});
        free(name);
        if (earlier)
            return zf_refuse(error, "%s: %s is stored twice, also as %s in %s", path, each->name,
                             earlier->stored.tensor->name, earlier->stored.file->path);
    }
    return true;
}

static bool add_files(zf_inventory *self, zf_error *error) {
    json_t *names = zf_folder_weight_files(zf_base_folder(self->model), error);
    self->files = ZF_NEW(zf_safetensors, zf_json_length(names) + 1); /* and an adapter's */
    bool added = names != NULL;
    for (size_t i = 0; added && i < json_array_size(names); i++) {
        char *path = zf_path_absolute(zf_base_folder(self->model), zf_string_in(names, i));
        added = add_file(self, path, error);
        free(path);
    }
    json_decref(names);
    return added;
}

static zf_inventory_item *scales_of(const zf_inventory *self, const zf_inventory_item *codes) {
    static const char *const suffixes[] = {"_scale_inv", "_scale", "_scales"};
    const json_t *place = NULL;
    for (int64_t i = 0; !place && i < ZF_COUNT(suffixes); i++) {
        char *key = zf_format("%s%s", codes->key, suffixes[i]);
        place = json_object_get(self->places, key);
        free(key);
    }
    return place ? &self->items[json_integer_value(place)] : NULL;
}

static bool pair_with_scales(zf_inventory *self, zf_inventory_item *item, zf_error *error) {
    const zf_stored_tensor *tensor = item->stored.tensor;
    const char *path = item->stored.file->path;
    zf_inventory_item *scales = scales_of(self, item);
    if (!zf_is_fp8(tensor) && !zf_ends_with(tensor->name, "_proj_blocks"))
        return !scales || !tensor->is_float || !zf_ends_with(tensor->name, ".weight") ||
               !zf_field_value(self->model->config, "quantization_config") ||
               zf_refuse(error,
                         "%s: %s is of type %s, yet has the scales %s; if it is expanded already, "
                         "remove quantization_config from " ZF_CONFIG_FILE,
                         path, tensor->name, tensor->type_name, scales->stored.tensor->name);
    if (!scales)
        return zf_refuse(error, "%s: %s is of type %s, but no file has its scales", path,
                         tensor->name, tensor->type_name);
    scales->use = ZF_CLAIMED;
    return zf_stored_set_scales(&item->stored, &scales->stored, self->model->config, error);
}

/* Checking */

static bool refuse_type(const zf_stored *stored, zf_error *error) {
    return zf_refuse(error,
                     "%s: %s is of type %s; the supported types are F32, BF16, F16, and with "
                     "scales F8_E4M3, F8_E5M2 and MXFP4",
                     stored->file->path, stored->tensor->name, stored->tensor->type_name);
}

static bool check_form(zf_inventory_item *item, const zf_slab *slab, zf_error *error) {
    const zf_stored *stored = &item->stored;
    item->use = ZF_CLAIMED;
    if (!zf_stored_is_readable(stored))
        return refuse_type(stored, error);
    json_t *found = zf_stored_dimensions(stored), *expected = zf_slab_dimensions(slab);
    bool agree = json_equal(found, expected) ||
                 zf_refuse(error,
                           "%s: %s has the shape %s, but the config makes it %s; do they belong "
                           "together?",
                           stored->file->path, stored->tensor->name, zf_json_show(found).text,
                           zf_json_show(expected).text);
    json_decref(expected);
    json_decref(found);
    return agree && (!stored->is_mxfp4 || !slab->own.transposed || refuse_type(stored, error));
}

/* transformers unties a pair that differs, so dropping the head would train another model. */
static bool check_tie(const zf_inventory *self, const zf_stored *embedding, const zf_param *tensor,
                      zf_error *error) {
    zf_inventory_item *item = item_named(self, ZF_HEAD_NAME);
    if (!item || &item->stored == embedding)
        return true;
    if (!check_form(item, &(zf_slab){.own = *tensor}, error))
        return false;
    const zf_stored *head = &item->stored;
    float left[CHUNK_ELEMENTS], right[CHUNK_ELEMENTS];
    int64_t count = tensor->columns * tensor->length;
    for (int64_t done = 0; done < count; done += CHUNK_ELEMENTS) {
        int64_t chunk = zf_min(CHUNK_ELEMENTS, count - done);
        if (!zf_stored_read(embedding, done, chunk, left, error) ||
            !zf_stored_read(head, done, chunk, right, error))
            return false;
        if (memcmp(left, right, (size_t)chunk * sizeof(float)) != 0)
            return zf_refuse(error,
                             "%s: %s differs from %s, but the config ties them; set "
                             "tie_word_embeddings to false",
                             head->file->path, head->tensor->name, embedding->tensor->name);
    }
    return true;
}

static bool check_slab(const zf_inventory *self, const zf_slab *slab, zf_error *error) {
    const zf_param *tensor = &slab->own;
    zf_inventory_item *item = locate(self, tensor);
    if (!item)
        return zf_refuse(error, "%s: the tensor %s is missing; %s",
                         self->file_count == 1 ? self->files[0].path : zf_base_folder(self->model),
                         tensor->name,
                         strcmp(tensor->name, ZF_HEAD_NAME) == 0
                             ? "if the head is the embedding, set tie_word_embeddings to true"
                             : "do the weights and the config belong together?");
    return check_form(item, slab, error) &&
           (!is_tied(self, tensor) || check_tie(self, &item->stored, tensor, error));
}

/* What is drawn must be saved, or the result could not be used. */
static bool starts_anew(const zf_inventory *self, const zf_param *tensor) {
    const zf_model *model = self->model;
    return tensor->may_be_new && model->shape.has_new_head && !locate(self, tensor) &&
           (model->tuning.lora.rank == 0 || tensor->is_classifier);
}

static bool check_tensor(const zf_inventory *self, const zf_param *tensor, zf_console *console,
                         zf_error *error) {
    if (starts_anew(self, tensor)) {
        zf_console_note(console, "%s: no file has %s, so it starts anew",
                        zf_base_folder(self->model), tensor->name);
        return true;
    }
    bool is_stacked = zf_inventory_stacks(self, tensor), good = true;
    for (int64_t i = 0; good && !tensor->is_new && i < zf_slab_count(tensor, is_stacked); i++) {
        zf_slab slab = zf_slab_of(&self->model->shape, tensor, is_stacked, i);
        good = check_slab(self, &slab, error);
    }
    return good;
}

/* One that is absent is 1, as in transformers. */
static bool read_layer_scale(zf_inventory *self, int64_t layer, zf_error *error) {
    char *name = zf_layer_scale_name(layer);
    zf_inventory_item *item = item_named(self, name);
    free(name);
    float *scale = &self->layer_scales[layer];
    zf_slab one = {.own = {.kind = ZF_GAIN, .columns = 1, .length = 1}};
    return !item ||
           (check_form(item, &one, error) && zf_stored_read(&item->stored, 0, 1, scale, error) &&
            (isnormal(*scale) ||
             zf_refuse(error, "%s: %s is %g; expected a finite number other than 0",
                       item->stored.file->path, item->stored.tensor->name, (double)*scale)));
}

/* The start of each of the base's tensors below the head, in bf16, so that a copy in another type
 * has the same. */
static bool take_fingerprint(zf_inventory *self, zf_error *error) {
    zf_digester *digester = zf_digest_start();
    float values[FINGERPRINT_ELEMENTS];
    bool read = true;
    for (const zf_param *tensor = self->params.items;
         read && tensor->layer < self->model->shape.layers; tensor++) {
        zf_slab slab =
            zf_slab_of(&self->model->shape, tensor, zf_inventory_stacks(self, tensor), 0);
        zf_stored stored = zf_inventory_find(self, &slab.own);
        if (!stored.tensor || !zf_stored_is_readable(&stored)) /* which is refused later */
            continue;
        int64_t count = zf_min(stored.tensor->elements, FINGERPRINT_ELEMENTS);
        if (tensor->experts.count > 0) /* no more than a gate, so that stacking changes nothing */
            count = tensor->experts.first > 0
                        ? 0
                        : zf_min(count, slab.own.columns * (tensor->length / 2));
        read = zf_stored_read(&stored, 0, count, values, error);
        zf_from_floats(values, ZF_BF16, values, count);
        zf_digest_add(digester, values, count * zf_dtype_bytes(ZF_BF16));
    }
    self->fingerprint = zf_digest_finish(digester);
    return read;
}

/* Its tensors take the place of any that the base has by the same names. */
static bool add_adapter(zf_inventory *self, const zf_adapter *adapter, zf_error *error) {
    const char *base = zf_string_at(adapter->notes, "base_xxh128");
    if (base && strcmp(base, self->fingerprint.text) != 0)
        return zf_refuse(error,
                         "%s is an adapter for another base: %s has other weights than it was "
                         "trained on. To use it all the same, remove base_xxh128 from "
                         "its " ZF_ADAPTER_NOTES_FILE,
                         adapter->folder, zf_base_folder(self->model));
    zf_safetensors *file = &self->files[self->file_count++];
    char *path = zf_path_absolute(adapter->folder, ZF_ADAPTER_WEIGHTS_FILE);
    bool opened = zf_safetensors_open(file, path, error);
    for (int64_t i = 0; opened && i < file->count; i++) {
        zf_stored stored = {.file = file, .tensor = &file->tensors[i]};
        char *name = zf_adapter_name_in_graph(stored.tensor->name);
        if (!name)
            continue;
        add_item(self, name, stored);
        opened = stored.tensor->is_float || refuse_type(&stored, error);
        free(name);
    }
    free(path);
    return opened;
}

/* The other tensors */

/* Constants that older versions of transformers saved, what quantizes activations, and what an
 * adapter adds. */
static bool is_known_extra(const char *key) {
    static const char *const suffixes[] = {
        ".attn.bias",         ".masked_bias",      ".attention.bias", "rotary_emb.inv_freq",
        ".position_ids",      "activation_scale",  ".input_scale",    ".input_scale_ub",
        ".weight_zero_point", ".input_zero_point", ".k_scale",        ".v_scale"};
    for (int64_t i = 0; i < ZF_COUNT(suffixes); i++)
        if (zf_ends_with(key, suffixes[i]))
            return true;
    return strcmp(key, ZF_HEAD_NAME) == 0 || strstr(key, ".lora_") ||
           strstr(key, ".token_adapter.");
}

/* Qwen's multi-token predictor comes with or without a vision tower. */
static bool is_carried(const zf_inventory *self, const zf_inventory_item *item) {
    bool is_of_text = zf_starts_with(item->key, "layers.") || zf_starts_with(item->key, "score.");
    return !item->stored.is_mxfp4 &&
           (zf_starts_with(item->key, "mtp.") || (zf_is_wrapped(self->model) && !is_of_text));
}

static void sort_out_rest(zf_inventory *self, zf_console *console) {
    const char *example = NULL;
    int64_t count = 0;
    for (zf_inventory_item *item = self->items; item < self->items + self->count; item++) {
        if (item->use != ZF_UNCLAIMED || is_known_extra(item->key))
            continue;
        if (is_carried(self, item))
            item->use = ZF_CARRIED;
        else if (count++ == 0)
            example = item->key;
    }
    if (count > 0)
        zf_console_note(console,
                        "%s: ignoring %" PRId64
                        " stored tensor%s that the config has no use for: %s%s",
                        zf_base_folder(self->model), count, count > 1 ? "s" : "", example,
                        count > 1 ? ", ..." : "");
}

static char *find_prefix(const zf_inventory *self) {
    for (int64_t i = 0; zf_is_wrapped(self->model) && i < self->count; i++) {
        const char *name = self->items[i].stored.tensor->name;
        if (zf_starts_with(self->items[i].key, "layers."))
            return zf_format("%.*s", (int)(strstr(name, "layers.") - name), name);
    }
    return zf_copy_text("model.");
}

/* Where the text model was saved as a whole language model, its head lies inside it. */
char *zf_inventory_saved_name(const zf_inventory *inventory, const char *name) {
    bool is_inside = zf_starts_with(inventory->prefix, "language_model.model.");
    return is_inside && strcmp(name, ZF_HEAD_NAME) == 0 ? zf_format("language_model.%s", name)
                                                        : zf_name_under(inventory->prefix, name);
}

int64_t zf_carried_bytes(const zf_inventory_item *item, zf_dtype type) {
    const zf_stored_tensor *tensor = item->stored.tensor;
    return item->stored.scales ? tensor->elements * zf_dtype_bytes(type)
                               : tensor->end - tensor->start;
}

bool zf_inventory_open(zf_inventory *inventory, const zf_model *model, zf_console *console,
                       zf_error *error) {
    zf_shape stored = model->shape;
    stored.vocab -= model->new_tokens;
    *inventory = (zf_inventory){model, zf_shape_params(&stored), .places = json_object()};
    ZF_REQUIRE(inventory->params.items);
    bool good = add_files(inventory, error);
    for (int64_t i = 0; good && i < inventory->count; i++)
        good = pair_with_scales(inventory, &inventory->items[i], error);
    inventory->prefix = find_prefix(inventory);
    good = good && take_fingerprint(inventory, error) &&
           (!model->adapter || add_adapter(inventory, model->adapter, error));
    for (int64_t i = 0; good && i < inventory->params.count; i++)
        good = check_tensor(inventory, &inventory->params.items[i], console, error);
    for (int64_t i = 0; good && stored.quirks.scales_layers && i < stored.layers; i++)
        good = read_layer_scale(inventory, i, error);
    if (good)
        sort_out_rest(inventory, console);
    return good;
}

void zf_inventory_close(zf_inventory *inventory) {
    for (int64_t i = 0; i < inventory->file_count; i++)
        zf_safetensors_close(&inventory->files[i]);
    for (int64_t i = 0; i < inventory->count; i++)
        free(inventory->items[i].key);
    free(inventory->files);
    free(inventory->items);
    free(inventory->params.items);
    free(inventory->prefix);
    json_decref(inventory->places);
}
