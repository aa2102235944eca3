#include "train/checkpoint/array_file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "model/safetensors.h"
#include "train/checkpoint/bulk_io.h"

struct zf_array_file {
    zf_array array;
    zf_safetensors header;
    zf_bulk_reader *data;
    int64_t next_byte;
};

char *zf_array_path(const char *folder, zf_array array) {
    return zf_format("%s/%s.safetensors", folder, array.name);
}

bool zf_array_is_listed(const json_t *manifest, zf_array array) {
    char *path = zf_array_path("", array);
    bool is_listed = json_object_get(json_object_get(manifest, "files"), basename(path));
    free(path);
    return is_listed;
}

zf_array_file *zf_array_file_open(const char *folder, const json_t *manifest, zf_array array,
                                  zf_error *error) {
    zf_array_file *self = ZF_NEW(zf_array_file, 1);
    *self = (zf_array_file){array, .header.descriptor = -1};
    char *path = zf_array_path(folder, array);
    bool is_open =
        (zf_array_is_listed(manifest, array) ||
         zf_refuse(error, "%s is needed, and manifest.json does not list it", path)) &&
        zf_safetensors_open(&self->header, path, error) &&
        ((self->data = zf_bulk_reader_open(path, error)) || zf_fail_in(error, "%s", path));
    free(path);
    if (is_open)
        return self;
    zf_array_file_close(self);
    return NULL;
}

void zf_array_file_close(zf_array_file *self) {
    if (!self)
        return;
    zf_bulk_reader_close(self->data);
    zf_safetensors_close(&self->header);
    free(self);
}

static const zf_stored_tensor *find(const zf_array_file *self, const zf_param *tensor) {
    for (int64_t i = 0; i < self->header.count; i++)
        if (strcmp(self->header.tensors[i].name, tensor->name) == 0)
            return &self->header.tensors[i];
    return NULL;
}

bool zf_array_file_has(const zf_array_file *self, const zf_param *tensor) {
    return find(self, tensor) != NULL;
}

bool zf_array_file_seek(zf_array_file *self, const zf_param *tensor, int64_t rows, int64_t row,
                        zf_error *error) {
    const zf_stored_tensor *stored = find(self, tensor);
    int64_t row_bytes = zf_array_row_bytes(self->array, tensor);
    if (!stored || strcmp(stored->type_name, self->array.type.name) != 0 ||
        stored->end - stored->start != zf_multiply(rows, row_bytes))
        return zf_refuse(error, "%s: expected %s, with %" PRId64 " x %" PRId64 " numbers in %s",
                         self->header.path, tensor->name, rows, zf_array_width(self->array, tensor),
                         self->array.type.name);
    self->next_byte = stored->start + row * row_bytes;
    return true;
}

bool zf_array_file_read(zf_array_file *self, void *to, int64_t bytes, zf_error *error) {
    self->next_byte += bytes;
    return zf_bulk_read(self->data, self->next_byte - bytes, to, bytes, error) ||
           zf_fail_in(error, "%s", self->header.path);
}
