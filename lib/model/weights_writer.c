/* The writing half of model/weights.h. */
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/integers.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/path.h"
#include "model/adapter.h"
#include "model/folder.h"
#include "model/reorder.h"
#include "model/weights.h"

enum { CARRIED_CHUNK_BYTES = 1 << 20, WIDEST_ELEMENT_BYTES = 8 };

struct zf_weights_writer {
    zf_new_file file;
    zf_dtype type;
    const zf_model *model;
    const zf_inventory *source; /* NULL if nothing is carried over */
    zf_params tensors;
    int64_t next, written; /* the tensor that is under way, and its elements so far */

    /* In bytes. A start counts from the end of the header. */
    int64_t header_end, data_bytes, layer_scales_start;
    int64_t *starts, *carried_starts; /* by tensor, and by the source's item */
};

const char *zf_saved_weights_file(const zf_model *model) {
    return model->tuning.lora.rank > 0 ? ZF_ADAPTER_WEIGHTS_FILE : ZF_WEIGHTS_FILE;
}

/* The header */

static bool is_of_adapter(const zf_weights_writer *writer) {
    return writer->model->tuning.lora.rank > 0;
}

static char *saved_name(const zf_weights_writer *writer, const char *name) {
    char *plain = zf_name_in_files(&writer->model->shape, name);
    if (!writer->source)
        return plain;
    char *saved = zf_inventory_saved_name(writer->source, plain);
    free(plain);
    return saved;
}

/* Returns the slab's start. The first expert adds a stack for all. */
static int64_t list_slab(zf_weights_writer *writer, const zf_slab *slab, json_t *header) {
    char *name = is_of_adapter(writer) ? zf_adapter_name_in_file(writer->model, &slab->own)
                                       : saved_name(writer, slab->own.name);
    if (!json_object_get(header, name))
        writer->data_bytes = zf_safetensors_add(header, name, zf_stored_type_of(writer->type),
                                                zf_slab_dimensions(slab), writer->data_bytes);
    const json_t *offsets = json_object_get(json_object_get(header, name), "data_offsets");
    free(name);
    return json_integer_value(json_array_get(offsets, 0)) +
           slab->first * zf_dtype_bytes(writer->type);
}

/* Stacked or not, a parameter's slabs follow each other. */
static void list_params(zf_weights_writer *writer, json_t *header) {
    const zf_shape *shape = &writer->model->shape;
    bool stacks = zf_saves_stacks(shape);
    for (int64_t i = 0; i < writer->tensors.count; i++)
        for (int64_t j = 0; j < zf_slab_count(&writer->tensors.items[i], stacks); j++) {
            zf_slab slab = zf_slab_of(shape, &writer->tensors.items[i], stacks, j);
            int64_t start = list_slab(writer, &slab, header);
            if (j == 0)
                writer->starts[i] = start;
        }
}

static int64_t layer_scale_count(const zf_weights_writer *writer) {
    const zf_shape *shape = &writer->model->shape;
    return shape->quirks.scales_layers && !is_of_adapter(writer) ? shape->layers : 0;
}

static void list_layer_scales(zf_weights_writer *writer, json_t *header) {
    writer->layer_scales_start = writer->data_bytes;
    for (int64_t layer = 0; layer < layer_scale_count(writer); layer++) {
        char *own = zf_layer_scale_name(layer), *name = saved_name(writer, own);
        writer->data_bytes = zf_safetensors_add(header, name, zf_stored_type_of(ZF_FP32),
                                                json_pack("[i]", 1), writer->data_bytes);
        free(name);
        free(own);
    }
}

/* Those whose size is a multiple of `alignment`, and of no wider element's. */
static void list_carried(zf_weights_writer *writer, int64_t alignment, json_t *header) {
    for (int64_t i = 0; writer->source && i < writer->source->count; i++) {
        const zf_inventory_item *item = &writer->source->items[i];
        const zf_stored_tensor *tensor = item->stored.tensor;
        int64_t bytes = zf_carried_bytes(item, writer->type), bits = bytes | WIDEST_ELEMENT_BYTES;
        if (item->use != ZF_CARRIED || (bits & -bits) != alignment)
            continue;
        int64_t start = writer->carried_starts[i] = writer->data_bytes;
        writer->data_bytes += bytes;
        zf_safetensors_list(header, tensor->name,
                            item->stored.scales ? zf_stored_type_of(writer->type).name
                                                : tensor->type_name,
                            zf_stored_dimensions(&item->stored), start, writer->data_bytes);
    }
}

/* Wider elements come first, so that a reader that maps the file finds every tensor aligned. */
static void write_header(zf_weights_writer *writer) {
    json_t *header = zf_safetensors_new_header();
    for (int64_t alignment = WIDEST_ELEMENT_BYTES; alignment > 0; alignment /= 2) {
        list_carried(writer, alignment, header);
        if (alignment == zf_dtype_bytes(ZF_FP32))
            list_layer_scales(writer, header);
        if (alignment == zf_dtype_bytes(writer->type))
            list_params(writer, header);
    }
    zf_safetensors_print_header(writer->file.stream, header);
    writer->header_end = ftello(writer->file.stream);
    json_decref(header);
}

zf_weights_writer *zf_weights_writer_open(const char *folder, const zf_model *model,
                                          const zf_weights *source, zf_dtype type,
                                          zf_error *error) {
    char *path = zf_path_absolute(folder, zf_saved_weights_file(model));
    zf_new_file file;
    bool opened = zf_make_folders(folder, error) && zf_new_file_open(&file, path, error);
    free(path);
    if (!opened)
        return NULL;
    zf_weights_writer *writer = ZF_NEW(zf_weights_writer, 1);
    *writer = (zf_weights_writer){
        .file = file,
        .type = type,
        .model = model,
        .source = model->tuning.lora.rank > 0 ? NULL : zf_weights_inventory(source),
        .tensors = zf_saved_params(model)};
    writer->starts = ZF_NEW(int64_t, writer->tensors.count);
    writer->carried_starts = ZF_NEW(int64_t, writer->source ? writer->source->count : 0);
    write_header(writer);
    return writer;
}

/* The data */

static bool refuse_writing(const zf_weights_writer *writer, zf_error *error) {
    return zf_fail(error, ZF_FAILED, "%s: cannot write: %m", writer->file.path);
}

static bool seek(const zf_weights_writer *writer, int64_t start, zf_error *error) {
    return fseeko(writer->file.stream, writer->header_end + start, SEEK_SET) == 0 ||
           refuse_writing(writer, error);
}

static bool append(const zf_weights_writer *writer, const void *data, int64_t bytes,
                   zf_error *error) {
    return fwrite(data, 1, (size_t)bytes, writer->file.stream) == (size_t)bytes ||
           refuse_writing(writer, error);
}

/* `values` are the whole parameter's, and `stride` is its length. A band of the file's rows ends
 * with any run that is interleaved. */
static bool append_slab(const zf_weights_writer *writer, const zf_slab *slab, const void *values,
                        int64_t stride, zf_error *error) {
    zf_dtype type = writer->type;
    int64_t columns = slab->own.columns, length = slab->own.length;
    int64_t row_bytes = columns * zf_dtype_bytes(type),
            first = slab->column * stride + slab->output;
    int64_t run = slab->own.in_files.parts > 0 ? slab->own.in_files.run : length;
    char *band = ZF_NEW(char, zf_min(ZF_TRANSPOSE_TILE, length) * row_bytes);
    bool written = true;
    for (int64_t row = 0, height; written && row < length; row += height) {
        height = zf_min(ZF_TRANSPOSE_TILE, run - row % run);
        zf_transpose(band, columns, zf_element(values, type, first + zf_output_at(&slab->own, row)),
                     stride, columns, height, type);
        written = append(writer, band, height * row_bytes, error);
    }
    free(band);
    return written;
}

static bool append_interleaved(const zf_weights_writer *writer, const zf_param *tensor,
                               int64_t columns, const char *values, zf_error *error) {
    int64_t bytes = tensor->length * zf_dtype_bytes(writer->type);
    char *column = ZF_NEW(char, bytes);
    bool written = true;
    for (int64_t i = 0; written && i < columns; i++) {
        zf_interleave(tensor, column, values + i * bytes, writer->type, true);
        written = append(writer, column, bytes, error);
    }
    free(column);
    return written;
}

static bool append_transposed(const zf_weights_writer *writer, const zf_param *tensor,
                              const void *values, zf_error *error) {
    const zf_shape *shape = &writer->model->shape;
    bool stacks = zf_saves_stacks(shape), written = true;
    for (int64_t i = 0; written && i < zf_slab_count(tensor, stacks); i++) {
        zf_slab slab = zf_slab_of(shape, tensor, stacks, i);
        written = append_slab(writer, &slab, values, tensor->length, error);
    }
    return written;
}

bool zf_weights_write(zf_weights_writer *writer, const zf_param *tensor, int64_t columns,
                      const void *values, zf_error *error) {
    ZF_REQUIRE(writer->next < writer->tensors.count);
    ZF_REQUIRE(!tensor->transposed || columns == tensor->columns);
    if (writer->written == 0 && !seek(writer, writer->starts[writer->next], error))
        return false;
    writer->written += columns * tensor->length;
    ZF_REQUIRE(writer->written <= tensor->columns * tensor->length);
    if (writer->written == tensor->columns * tensor->length) {
        writer->next++;
        writer->written = 0;
    }
    if (tensor->transposed)
        return append_transposed(writer, tensor, values, error);
    if (tensor->in_files.parts > 0)
        return append_interleaved(writer, tensor, columns, values, error);
    return append(writer, values, columns * tensor->length * zf_dtype_bytes(writer->type), error);
}

static bool carry(const zf_weights_writer *writer, const zf_inventory_item *item, zf_error *error) {
    const zf_stored *stored = &item->stored;
    int64_t bytes = zf_carried_bytes(item, writer->type), size = zf_dtype_bytes(writer->type);
    float *buffer = ZF_NEW(float, zf_min(CARRIED_CHUNK_BYTES, bytes));
    bool carried = true;
    for (int64_t done = 0; carried && done < bytes; done += CARRIED_CHUNK_BYTES) {
        int64_t chunk = zf_min(CARRIED_CHUNK_BYTES, bytes - done);
        carried = stored->scales ? zf_stored_read(stored, done / size, chunk / size, buffer, error)
                                 : zf_safetensors_read(stored->file, stored->tensor->start + done,
                                                       chunk, buffer, error);
        if (stored->scales)
            zf_from_floats(buffer, writer->type, buffer, chunk / size);
        carried = carried && append(writer, buffer, chunk, error);
    }
    free(buffer);
    return carried;
}

static void free_writer(zf_weights_writer *writer) {
    free(writer->tensors.items);
    free(writer->starts);
    free(writer->carried_starts);
    free(writer);
}

static bool write_untrained(const zf_weights_writer *writer, zf_error *error) {
    bool written = seek(writer, writer->layer_scales_start, error);
    for (int64_t layer = 0; written && layer < layer_scale_count(writer); layer++) {
        float scale = writer->model->shape.layer_scales[layer];
        written = append(writer, &(float){scale != 0 ? scale : 1}, sizeof scale, error);
    }
    for (int64_t i = 0; written && writer->source && i < writer->source->count; i++) {
        const zf_inventory_item *item = &writer->source->items[i];
        written = item->use != ZF_CARRIED ||
                  (seek(writer, writer->carried_starts[i], error) && carry(writer, item, error));
    }
    return written;
}

bool zf_weights_writer_commit(zf_weights_writer *writer, zf_error *error) {
    ZF_REQUIRE(writer->next == writer->tensors.count);
    if (!write_untrained(writer, error)) {
        zf_weights_writer_discard(writer);
        return false;
    }
    bool committed = zf_new_file_commit(&writer->file, error);
    free_writer(writer);
    return committed;
}

void zf_weights_writer_discard(zf_weights_writer *writer) {
    if (!writer)
        return;
    zf_new_file_discard(&writer->file);
    free_writer(writer);
}
