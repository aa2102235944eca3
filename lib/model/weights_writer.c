#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/integers.h"
#include "base/memory.h"
#include "base/path.h"
#include "model/folder.h"
#include "model/safetensors.h"
#include "model/transpose.h"
#include "model/weights.h"

struct zf_weights_writer {
    zf_new_file file;
    zf_dtype type;
    int64_t parameters, written;
};

zf_weights_writer *zf_weights_writer_open(const char *folder, const zf_shape *shape, zf_dtype type,
                                          zf_error *error) {
    char *path = zf_path_absolute(folder, ZF_WEIGHTS_FILE);
    zf_new_file file;
    bool opened = zf_make_folders(folder, error) && zf_new_file_open(&file, path, error);
    free(path);
    if (!opened)
        return NULL;
    zf_params tensors = zf_shape_params(shape);
    zf_safetensors_write_header(file.stream, &tensors, type);
    free(tensors.items);
    zf_weights_writer *writer = ZF_NEW(zf_weights_writer, 1);
    *writer =
        (zf_weights_writer){.file = file, .type = type, .parameters = zf_shape_parameters(shape)};
    return writer;
}

static bool append(zf_weights_writer *writer, const void *values, int64_t count, zf_error *error) {
    writer->written += count;
    size_t bytes = (size_t)(count * zf_dtype_bytes(writer->type));
    return fwrite(values, 1, bytes, writer->file.stream) == bytes ||
           zf_fail(error, ZF_FAILED, "%s: cannot write: %s", writer->file.path, strerror(errno));
}

static bool append_transposed(zf_weights_writer *writer, const zf_param *tensor, const void *values,
                              zf_error *error) {
    zf_dtype type = writer->type;
    void *band = zf_calloc(zf_min(ZF_TRANSPOSE_TILE, tensor->length) * tensor->columns,
                           (size_t)zf_dtype_bytes(type));
    bool written = true;
    for (int64_t row = 0; written && row < tensor->length; row += ZF_TRANSPOSE_TILE) {
        int64_t height = zf_min(ZF_TRANSPOSE_TILE, tensor->length - row);
        zf_transpose(band, tensor->columns, zf_element(values, type, row), tensor->length,
                     tensor->columns, height, type);
        written = append(writer, band, height * tensor->columns, error);
    }
    free(band);
    return written;
}

bool zf_weights_write(zf_weights_writer *writer, const zf_param *tensor, int64_t columns,
                      const void *values, zf_error *error) {
    int64_t done = writer->written - tensor->offset, count = columns * tensor->length;
    ZF_REQUIRE(done >= 0 && done + count <= tensor->columns * tensor->length);
    if (!tensor->transposed)
        return append(writer, values, count, error);
    ZF_REQUIRE(columns == tensor->columns);
    return append_transposed(writer, tensor, values, error);
}

bool zf_weights_writer_commit(zf_weights_writer *writer, zf_error *error) {
    ZF_REQUIRE(writer->written == writer->parameters);
    bool committed = zf_new_file_commit(&writer->file, error);
    free(writer);
    return committed;
}

void zf_weights_writer_discard(zf_weights_writer *writer) {
    if (writer)
        zf_new_file_discard(&writer->file);
    free(writer);
}
