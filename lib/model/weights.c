#include "model/weights.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/integers.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/random.h"
#include "base/text.h"
#include "model/adapter.h"
#include "model/folder.h"
#include "model/safetensors.h"

enum { CHUNK_ELEMENTS = 1 << 14, MEAN_CHUNK_COLUMNS = 64, FINGERPRINT_ELEMENTS = 4096 };

static const char head_name[] = "lm_head.weight";

/* Older versions of transformers saved these constants among the weights. */
static const char *const buffer_suffixes[] = {".attn.bias", ".attn.masked_bias",
                                              "rotary_emb.inv_freq"};

struct zf_weights {
    const zf_model *model;
    uint64_t seed;
    zf_dtype precision;

    /* The rest is empty unless the model is pretrained. */
    zf_params params; /* as they are stored: without the model's new tokens */
    zf_safetensors *files;
    int64_t count;
    json_t *places; /* from a bare name to [file, tensor] */
    zf_digest fingerprint;
};

typedef struct {
    const zf_safetensors *file;
    const zf_stored_tensor *stored; /* NULL if no file has it */
} location;

/* Opening: the folder's files are matched against the shape. */

/* A model that was saved without its head lacks the first part of every name, such as "model.". */
static const char *bare_name(const zf_weights *weights, const char *name) {
    const char *first = weights->params.items[0].name;
    size_t length = strcspn(first, ".") + 1;
    return strncmp(name, first, length) == 0 ? name + length : name;
}

static location find_name(const zf_weights *weights, const char *name) {
    const json_t *place = json_object_get(weights->places, bare_name(weights, name));
    if (!place)
        return (location){0};
    const zf_safetensors *file = &weights->files[json_integer_value(json_array_get(place, 0))];
    return (location){file, &file->tensors[json_integer_value(json_array_get(place, 1))]};
}

static bool is_tied(const zf_weights *weights, const zf_param *tensor) {
    return weights->model->shape.tied && tensor->layer < 0 && tensor->is_by_token;
}

/* A tied embedding may be stored as the head. */
static location find_tensor(const zf_weights *weights, const zf_param *tensor) {
    location place = find_name(weights, tensor->name);
    return !place.stored && is_tied(weights, tensor) ? find_name(weights, head_name) : place;
}

/* Reads `count` elements, in the file's order, from element `first`. */
static bool read_elements(location place, int64_t first, int64_t count, float *values,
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

static bool add_file(zf_weights *weights, const char *path, zf_error *error) {
    if (!zf_path_exists(path))
        return zf_refuse(error,
                         "%s: no such file, though " ZF_SHARD_INDEX_FILE
                         " names it; copy or download it again",
                         path);
    json_int_t number = weights->count++;
    zf_safetensors *file = &weights->files[number];
    if (!zf_safetensors_open(file, path, error))
        return false;
    for (json_int_t i = 0; i < file->count; i++) {
        const char *name = file->tensors[i].name;
        location earlier = find_name(weights, name);
        if (earlier.stored)
            return zf_refuse(error, "%s: %s is stored twice, also as %s in %s", path, name,
                             earlier.stored->name, earlier.file->path);
        json_object_set_new(weights->places, bare_name(weights, name),
                            json_pack("[II]", number, i));
    }
    return true;
}

static bool add_files(zf_weights *weights, zf_error *error) {
    json_t *names = zf_folder_weight_files(zf_base_folder(weights->model), error);
    weights->files = ZF_NEW(zf_safetensors, zf_json_length(names) + 1); /* and an adapter's */
    bool added = names != NULL;
    for (size_t i = 0; added && i < json_array_size(names); i++) {
        char *path = zf_path_absolute(zf_base_folder(weights->model), zf_string_in(names, i));
        added = add_file(weights, path, error);
        free(path);
    }
    json_decref(names);
    return added;
}

static bool refuse_type(location place, zf_error *error) {
    return zf_refuse(error, "%s: %s is of type %s; the supported types are F32, BF16, F16",
                     place.file->path, place.stored->name, place.stored->type_name);
}

static bool check_form(location place, const zf_param *tensor, zf_error *error) {
    const zf_stored_tensor *stored = place.stored;
    if (!stored->is_float)
        return refuse_type(place, error);
    json_t *expected = zf_safetensors_dimensions(tensor);
    bool agree = json_equal(stored->dimensions, expected) ||
                 zf_refuse(error,
                           "%s: %s has the shape %s, but the config makes it %s; do they belong "
                           "together?",
                           place.file->path, stored->name, zf_json_show(stored->dimensions).text,
                           zf_json_show(expected).text);
    json_decref(expected);
    return agree;
}

/* transformers unties a pair that differs, so dropping the head would train another model. */
static bool check_tie(location embedding, location head, const zf_param *tensor, zf_error *error) {
    if (!head.stored || head.stored == embedding.stored)
        return true;
    if (!check_form(head, tensor, error))
        return false;
    float left[CHUNK_ELEMENTS], right[CHUNK_ELEMENTS];
    int64_t count = tensor->columns * tensor->length;
    for (int64_t done = 0; done < count; done += CHUNK_ELEMENTS) {
        int64_t chunk = zf_min(CHUNK_ELEMENTS, count - done);
        if (!read_elements(embedding, done, chunk, left, error) ||
            !read_elements(head, done, chunk, right, error))
            return false;
        if (memcmp(left, right, (size_t)chunk * sizeof(float)) != 0)
            return zf_refuse(error,
                             "%s: %s differs from %s, but the config ties them; set "
                             "tie_word_embeddings to false",
                             head.file->path, head.stored->name, embedding.stored->name);
    }
    return true;
}

static bool check_tensor(const zf_weights *weights, const zf_param *tensor, zf_error *error) {
    location place = find_tensor(weights, tensor);
    if (!place.stored)
        return zf_refuse(error, "%s: the tensor %s is missing; %s",
                         weights->count == 1 ? weights->files[0].path
                                             : zf_base_folder(weights->model),
                         tensor->name,
                         strcmp(tensor->name, head_name) == 0
                             ? "if the head is the embedding, set tie_word_embeddings to true"
                             : "do the weights and the config belong together?");
    return check_form(place, tensor, error) &&
           (!is_tied(weights, tensor) ||
            check_tie(place, find_name(weights, head_name), tensor, error));
}

static bool is_buffer(const char *name) {
    for (int64_t i = 0; i < ZF_COUNT(buffer_suffixes); i++)
        if (zf_ends_with(name, buffer_suffixes[i]))
            return true;
    return false;
}

static void note_unused(const zf_weights *weights, zf_console *console) {
    json_t *others = json_copy(weights->places);
    json_object_del(others, head_name);
    for (int64_t i = 0; i < weights->params.count; i++)
        json_object_del(others, bare_name(weights, weights->params.items[i].name));
    const char *example = NULL;
    int64_t count = 0;
    ZF_FOR_EACH_MEMBER (name, place, others)
        if (!is_buffer(name) && !strstr(name, ".lora_") && !strstr(name, ".token_adapter.") &&
            count++ == 0)
            example = name;
    if (count > 0)
        zf_console_note(console,
                        "%s: ignoring %" PRId64
                        " stored tensor%s that the config has no use for: %s%s",
                        zf_base_folder(weights->model), count, count > 1 ? "s" : "", example,
                        count > 1 ? ", ..." : "");
    json_decref(others);
}

/* The start of each of the base's tensors below the head, in bf16, so that a copy in another type
 * has the same. */
static bool take_fingerprint(zf_weights *weights, zf_error *error) {
    zf_digester *digester = zf_digest_start();
    float values[FINGERPRINT_ELEMENTS];
    bool read = true;
    for (const zf_param *tensor = weights->params.items;
         read && tensor->layer < weights->model->shape.layers; tensor++) {
        location place = find_tensor(weights, tensor);
        if (!place.stored || !place.stored->is_float) /* which is refused later */
            continue;
        int64_t stored =
            (place.stored->end - place.stored->start) / zf_dtype_bytes(place.stored->type);
        int64_t count = zf_min(stored, FINGERPRINT_ELEMENTS);
        read = read_elements(place, 0, count, values, error);
        zf_from_floats(values, ZF_BF16, values, count);
        zf_digest_add(digester, values, count * zf_dtype_bytes(ZF_BF16));
    }
    weights->fingerprint = zf_digest_finish(digester);
    return read;
}

zf_digest zf_weights_fingerprint(const zf_weights *weights) {
    return weights->fingerprint;
}

/* Its tensors take the place of any that the base has by the same names. */
static bool add_adapter(zf_weights *weights, const zf_adapter *adapter, zf_error *error) {
    const char *base = zf_string_at(adapter->notes, "base_xxh128");
    if (base && strcmp(base, weights->fingerprint.text) != 0)
        return zf_refuse(error,
                         "%s is an adapter for another base: %s has other weights than it was "
                         "trained on. To use it all the same, remove base_xxh128 from "
                         "its " ZF_ADAPTER_NOTES_FILE,
                         adapter->folder, zf_base_folder(weights->model));
    json_int_t number = weights->count++;
    zf_safetensors *file = &weights->files[number];
    char *path = zf_path_absolute(adapter->folder, ZF_ADAPTER_WEIGHTS_FILE);
    bool opened = zf_safetensors_open(file, path, error);
    for (json_int_t i = 0; opened && i < file->count; i++) {
        char *name = zf_adapter_name_in_graph(file->tensors[i].name);
        if (!name)
            continue;
        json_object_set_new(weights->places, bare_name(weights, name),
                            json_pack("[II]", number, i));
        opened =
            file->tensors[i].is_float || refuse_type((location){file, &file->tensors[i]}, error);
        free(name);
    }
    free(path);
    return opened;
}

static bool open_files(zf_weights *weights, zf_console *console, zf_error *error) {
    zf_shape stored = weights->model->shape;
    stored.vocab -= weights->model->new_tokens;
    weights->params = zf_shape_params(&stored);
    ZF_REQUIRE(weights->params.items);
    weights->places = json_object();
    const zf_adapter *adapter = weights->model->adapter;
    bool good = add_files(weights, error) && take_fingerprint(weights, error) &&
                (!adapter || add_adapter(weights, adapter, error));
    for (int64_t i = 0; good && i < weights->params.count; i++)
        good = weights->params.items[i].is_new ||
               check_tensor(weights, &weights->params.items[i], error);
    if (good)
        note_unused(weights, console);
    return good;
}

zf_weights *zf_weights_open(const zf_model *model, uint64_t seed, zf_console *console,
                            zf_error *error) {
    zf_weights *weights = ZF_NEW(zf_weights, 1);
    *weights = (zf_weights){.model = model, .seed = seed, .precision = ZF_FP32};
    if (!model->pretrained || open_files(weights, console, error))
        return weights;
    zf_weights_close(weights);
    return NULL;
}

void zf_weights_close(zf_weights *weights) {
    if (!weights)
        return;
    for (int64_t i = 0; i < weights->count; i++)
        zf_safetensors_close(&weights->files[i]);
    free(weights->files);
    free(weights->params.items);
    json_decref(weights->places);
    free(weights);
}

/* Reading. zf holds a matrix as [columns][length]; a file has a transposed one as
 * [length][columns]. */

enum { TILE = 32 }; /* rows and columns that are transposed at once */

/* Rows a power of two apart share a cache set and evict each other. Going through a packed tile
 * touches each of them once. Inlined, so that every copy has a constant size. */
static inline __attribute__((always_inline)) void transpose_tile(char *to, int64_t to_stride,
                                                                 const char *from,
                                                                 int64_t from_stride, int64_t rows,
                                                                 int64_t columns, int64_t size) {
    char tile[TILE][TILE * sizeof(float)];
    for (int64_t r = 0; r < rows; r++)
        memcpy(tile[r], from + r * from_stride * size, (size_t)(columns * size));
    for (int64_t c = 0; c < columns; c++) {
#pragma GCC unroll 8
        for (int64_t r = 0; r < rows; r++)
            memcpy(to + (c * to_stride + r) * size, &tile[r][c * size], (size_t)size);
    }
}

/* to[c][r] = from[r][c]. A stride is the number of elements from one row to the next. */
static void transpose(void *to, int64_t to_stride, const void *from, int64_t from_stride,
                      int64_t rows, int64_t columns, zf_dtype type) {
    for (int64_t c = 0; c < columns; c += TILE)
        for (int64_t r = 0; r < rows; r += TILE) {
            char *target = zf_element(to, type, c * to_stride + r);
            const char *source = zf_element(from, type, r * from_stride + c);
            int64_t height = zf_min(TILE, rows - r), width = zf_min(TILE, columns - c);
            if (height < TILE || width < TILE)
                transpose_tile(target, to_stride, source, from_stride, height, width,
                               zf_dtype_bytes(type));
            else if (type == ZF_FP32)
                transpose_tile(target, to_stride, source, from_stride, TILE, TILE, 4);
            else
                transpose_tile(target, to_stride, source, from_stride, TILE, TILE, 2);
        }
}

/* Takes each of so many columns between the files' order and zf's, in place. */
static void reorder(const zf_param *tensor, void *values, int64_t columns, zf_dtype type,
                    bool to_files) {
    int64_t parts = tensor->in_files.parts, run = tensor->in_files.run;
    if (parts == 0)
        return;
    int64_t groups = tensor->length / (parts * run), size = zf_dtype_bytes(type);
    int64_t outer = to_files ? parts : groups, inner = to_files ? groups : parts;
    char *copy = ZF_NEW(char, tensor->length *size);
    for (int64_t c = 0; c < columns; c++) {
        char *column = zf_element(values, type, c * tensor->length);
        memcpy(copy, column, (size_t)(tensor->length * size));
        for (int64_t i = 0; i < outer; i++)
            for (int64_t j = 0; j < inner; j++)
                memcpy(column + (j * outer + i) * run * size, copy + (i * inner + j) * run * size,
                       (size_t)(run * size));
    }
    free(copy);
}

void zf_weights_set_precision(zf_weights *weights, zf_dtype type) {
    weights->precision = type;
}

/* From 0 to below 1. */
static float draw_fraction(zf_random *random) {
    return (float)(zf_random_next(random) >> 40) * 0x1p-24F;
}

/* Each column has a random sequence of its own, so it is the same however it is asked for. */
static void draw_column(const zf_weights *weights, const zf_param *tensor, int64_t column,
                        float *values) {
    zf_random random =
        zf_random_start(weights->seed, (uint64_t)(tensor->offset + column * tensor->length));
    float mean = (float)tensor->mean;
    float deviation = column == tensor->padding_column ? 0 : (float)tensor->deviation;
    float bound = 1 / sqrtf((float)tensor->length); /* of A, which is uniform, as in PEFT */
    for (int64_t i = 0; i < tensor->length; i++)
        values[i] = tensor->role == ZF_LORA_A     ? bound * (2 * draw_fraction(&random) - 1)
                    : tensor->kind == ZF_LOG_RATE ? logf(0.01F + 15.99F * draw_fraction(&random))
                                                  : mean + deviation * zf_random_normal(&random);
}

/* A band of the file's rows is a short stretch of every column. */
static bool read_transposed(location place, const zf_param *tensor, int64_t first_column,
                            int64_t columns, float *values, zf_error *error) {
    int64_t width = tensor->columns;
    float *band = ZF_NEW(float, zf_min(TILE, tensor->length) * width);
    bool read = true;
    for (int64_t row = 0; read && row < tensor->length; row += TILE) {
        int64_t rows = zf_min(TILE, tensor->length - row);
        read = read_elements(place, row * width, rows * width, band, error);
        transpose(values + row, tensor->length, band + first_column, width, rows, columns, ZF_FP32);
    }
    free(band);
    return read;
}

/* The least magnitude that rounds to infinity. */
static const float overflow_at[] = {
    [ZF_FP32] = INFINITY, [ZF_BF16] = 0x1.ffp127F, [ZF_FP16] = 65520};

/* The inner loop has a fixed length and no branch, so that the compiler vectorizes it. */
static bool are_below(const float *values, int64_t count, float limit) {
    enum { BLOCK = 64 };
    int outside = 0;
    int64_t i = 0;
    for (; !outside && i + BLOCK <= count; i += BLOCK)
        for (int j = 0; j < BLOCK; j++)
            outside += !(fabsf(values[i + j]) < limit);
    for (; !outside && i < count; i++)
        outside += !(fabsf(values[i]) < limit);
    return !outside;
}

static bool check_range(const zf_weights *weights, location place, const float *values,
                        int64_t count, zf_error *error) {
    float limit = overflow_at[weights->precision];
    if (are_below(values, count, limit))
        return true;
    while (fabsf(*values) < limit)
        values++;
    if (isfinite(*values))
        return zf_refuse(error,
                         "%s: %s holds %g, which is too large for %s; train with --precision %s",
                         place.file->path, place.stored->name, (double)*values,
                         zf_dtype_name(weights->precision),
                         weights->precision == ZF_FP16 ? "bf16 or fp32" : "fp32");
    return zf_refuse(
        error,
        "%s: %s holds %s, so the weights are not finite; the file is damaged, or the run "
        "that saved it had diverged",
        place.file->path, place.stored->name, isnan(*values) ? "NaN" : "infinity");
}

/* With the mean of the stored rows, a new token's logit is the mean of the others', so the model
 * predicts almost as it did. */
static bool fill_with_mean(location place, int64_t stored, int64_t length, int64_t columns,
                           float *values, zf_error *error) {
    double *sums = ZF_NEW(double, length);
    float *chunk = ZF_NEW(float, zf_min(MEAN_CHUNK_COLUMNS, stored) * length);
    bool read = true;
    for (int64_t first = 0; read && first < stored; first += MEAN_CHUNK_COLUMNS) {
        int64_t count = zf_min(MEAN_CHUNK_COLUMNS, stored - first);
        read = read_elements(place, first * length, count * length, chunk, error);
        for (int64_t column = 0; column < count; column++)
            for (int64_t i = 0; i < length; i++)
                sums[i] += chunk[column * length + i];
    }
    for (int64_t i = 0; i < columns * length; i++)
        values[i] = (float)(sums[i % length] / (double)stored);
    free(chunk);
    free(sums);
    return read;
}

static bool read_columns(const zf_weights *weights, location place, const zf_param *tensor,
                         int64_t first_column, int64_t columns, float *values, zf_error *error) {
    int64_t stored = tensor->columns - (tensor->is_by_token ? weights->model->new_tokens : 0);
    int64_t old = zf_max(0, zf_min(columns, stored - first_column)), length = tensor->length;
    return read_elements(place, first_column * length, old * length, values, error) &&
           (old == columns ||
            fill_with_mean(place, stored, length, columns - old, values + old * length, error));
}

/* A token that the adapter has no row for starts from the base's. */
static bool read_token_rows(zf_weights *weights, const zf_param *rows, int64_t first_column,
                            int64_t columns, float *values, zf_error *error) {
    const zf_model *model = weights->model;
    const zf_param *table = rows - rows->distance;
    bool read = true;
    for (int64_t i = 0; read && i < columns; i++, values += rows->length) {
        int64_t id = json_integer_value(
            json_array_get(model->tuning.lora.tokens, (size_t)(first_column + i)));
        int64_t row = model->adapter ? zf_adapter_token_row(model->adapter, table, id) : -1;
        location place = row < 0 ? (location){0} : find_tensor(weights, rows);
        read = row < 0 ? zf_weights_read(weights, table, id, 1, values, error)
                       : read_elements(place, row * rows->length, rows->length, values, error) &&
                             check_range(weights, place, values, rows->length, error);
    }
    return read;
}

bool zf_weights_are_stored(const zf_weights *weights, const zf_param *tensor) {
    return tensor->role == ZF_BASE ? weights->model->pretrained && !tensor->is_new
                                   : weights->model->adapter != NULL;
}

zf_dtype zf_weights_stored_type(const zf_weights *weights) {
    const zf_param *matrix = weights->params.items;
    while (matrix->kind != ZF_MATRIX)
        matrix++;
    location place = find_tensor(weights, matrix);
    ZF_REQUIRE(place.stored);
    return place.stored->type;
}

bool zf_weights_read(zf_weights *weights, const zf_param *tensor, int64_t first_column,
                     int64_t columns, float *values, zf_error *error) {
    ZF_REQUIRE(first_column >= 0 && columns >= 0 && first_column + columns <= tensor->columns);
    if (tensor->role == ZF_TOKEN_ROWS)
        return read_token_rows(weights, tensor, first_column, columns, values, error);
    if (!zf_weights_are_stored(weights, tensor)) {
        for (int64_t i = 0; i < columns; i++)
            draw_column(weights, tensor, first_column + i, values + i * tensor->length);
        return true;
    }
    location place = find_tensor(weights, tensor);
    ZF_REQUIRE(place.stored);
    bool read = tensor->transposed
                    ? read_transposed(place, tensor, first_column, columns, values, error)
                    : read_columns(weights, place, tensor, first_column, columns, values, error);
    reorder(tensor, values, columns, ZF_FP32, false);
    return read && check_range(weights, place, values, columns * tensor->length, error);
}

/* Writing. */

struct zf_weights_writer {
    zf_new_file file;
    zf_dtype type;
    zf_params tensors;
    int64_t next, written; /* the tensor that is under way, and the elements of all so far */
};

const char *zf_saved_weights_file(const zf_model *model) {
    return model->tuning.lora.rank > 0 ? ZF_ADAPTER_WEIGHTS_FILE : ZF_WEIGHTS_FILE;
}

zf_weights_writer *zf_weights_writer_open(const char *folder, const zf_model *model, zf_dtype type,
                                          zf_error *error) {
    char *path = zf_path_absolute(folder, zf_saved_weights_file(model));
    zf_new_file file;
    bool opened = zf_make_folders(folder, error) && zf_new_file_open(&file, path, error);
    free(path);
    if (!opened)
        return NULL;
    zf_weights_writer *writer = ZF_NEW(zf_weights_writer, 1);
    *writer = (zf_weights_writer){.file = file, .type = type, .tensors = zf_saved_params(model)};
    for (int64_t i = 0; model->tuning.lora.rank > 0 && i < writer->tensors.count; i++)
        zf_adapter_rename_for_file(model, &writer->tensors.items[i]);
    zf_safetensors_write_header(file.stream, &writer->tensors, type);
    return writer;
}

static bool append(zf_weights_writer *writer, const void *values, int64_t count, zf_error *error) {
    writer->written += count;
    size_t bytes = (size_t)(count * zf_dtype_bytes(writer->type));
    return fwrite(values, 1, bytes, writer->file.stream) == bytes ||
           zf_fail(error, ZF_FAILED, "%s: cannot write: %m", writer->file.path);
}

static bool append_transposed(zf_weights_writer *writer, const zf_param *tensor, const void *values,
                              zf_error *error) {
    zf_dtype type = writer->type;
    void *band =
        zf_calloc(zf_min(TILE, tensor->length) * tensor->columns, (size_t)zf_dtype_bytes(type));
    bool written = true;
    for (int64_t row = 0; written && row < tensor->length; row += TILE) {
        int64_t height = zf_min(TILE, tensor->length - row);
        transpose(band, tensor->columns, zf_element(values, type, row), tensor->length,
                  tensor->columns, height, type);
        written = append(writer, band, height * tensor->columns, error);
    }
    free(band);
    return written;
}

bool zf_weights_write(zf_weights_writer *writer, const zf_param *tensor, int64_t columns,
                      const void *values, zf_error *error) {
    ZF_REQUIRE(writer->next < writer->tensors.count);
    int64_t count = columns * tensor->length;
    int64_t left = writer->tensors.items[writer->next].offset + tensor->columns * tensor->length -
                   writer->written;
    ZF_REQUIRE(count <= left);
    writer->next += count == left;
    ZF_REQUIRE(!tensor->transposed || columns == tensor->columns);
    size_t size = (size_t)zf_dtype_bytes(writer->type);
    void *copy = tensor->in_files.parts > 0 ? zf_calloc(count, size) : NULL;
    if (copy) {
        values = memcpy(copy, values, (size_t)count * size);
        reorder(tensor, copy, columns, writer->type, true);
    }
    bool written = tensor->transposed ? append_transposed(writer, tensor, values, error)
                                      : append(writer, values, count, error);
    free(copy);
    return written;
}

bool zf_weights_writer_commit(zf_weights_writer *writer, zf_error *error) {
    ZF_REQUIRE(writer->next == writer->tensors.count);
    bool committed = zf_new_file_commit(&writer->file, error);
    free(writer->tensors.items);
    free(writer);
    return committed;
}

void zf_weights_writer_discard(zf_weights_writer *writer) {
    if (!writer)
        return;
    zf_new_file_discard(&writer->file);
    free(writer->tensors.items);
    free(writer);
}
