#include "train/checkpoint/arrays.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/digest.h"
#include "base/json.h"
#include "base/path.h"
#include "model/build.h"
#include "model/safetensors.h"
#include "train/checkpoint/bulk_io.h"

enum { MOST_ENTRY_BYTES = 256 /* of a tensor in a header */ };

/* The model's tensors as the array's file has them: [columns, length], or [columns]. */
static zf_params tensors_of(const zf_shape *shape, zf_array array) {
    zf_params tensors = zf_shape_params(shape);
    int64_t offset = 0;
    for (zf_param *tensor = tensors.items; tensor < tensors.items + tensors.count; tensor++) {
        tensor->transposed = false;
        tensor->kind = array.per_column ? ZF_GAIN : ZF_MATRIX;
        if (array.per_column) {
            tensor->length = tensor->columns;
            tensor->columns = 1;
        }
        tensor->offset = offset;
        offset += tensor->columns * tensor->length;
    }
    return tensors;
}

int64_t zf_arrays_bytes(const zf_job *job) {
    int64_t bytes = 0;
    for (zf_array_id id = 0; id < ZF_ARRAY_COUNT; id++) {
        zf_array array = zf_snapshot_array(job, id);
        zf_params tensors = tensors_of(&job->model.shape, array);
        for (int64_t i = 0; array.is_needed && i < tensors.count; i++)
            bytes += MOST_ENTRY_BYTES + tensors.items[i].columns * tensors.items[i].length *
                                            zf_dtype_bytes(array.type);
        free(tensors.items);
    }
    return bytes;
}

static char *path_of(const char *folder, zf_array array) {
    return zf_format("%s/%s.safetensors", folder, array.name);
}

typedef struct {
    zf_bulk_writer *file;
    zf_digester *digester;
    int64_t bytes;
    zf_error *fault;
} writer;

static bool append(void *file, const zf_param *tensor, void *values, int64_t bytes,
                   zf_error *error) {
    (void)tensor, (void)error;
    writer *self = file;
    if (self->fault->status != ZF_OK)
        return true;
    zf_digest_add(self->digester, values, bytes);
    zf_bulk_write(self->file, values, bytes, self->fault);
    return true;
}

static void begin_file(writer *self, const zf_shape *shape, zf_array array, const char *path) {
    char *header;
    size_t size;
    FILE *stream = open_memstream(&header, &size);
    ZF_REQUIRE(stream);
    zf_params tensors = tensors_of(shape, array);
    zf_safetensors_write_header(stream, &tensors, array.type);
    fclose(stream);
    self->bytes = (int64_t)size;
    for (int64_t i = 0; i < tensors.count; i++)
        self->bytes +=
            tensors.items[i].columns * tensors.items[i].length * zf_dtype_bytes(array.type);
    if (self->fault->status == ZF_OK)
        self->file = zf_bulk_writer_open(path, self->bytes, self->fault);
    append(self, NULL, header, (int64_t)size, NULL);
    free(tensors.items);
    free(header);
}

static bool write_array(zf_engine *engine, const zf_snapshot *snapshot, zf_array array,
                        const char *path, json_t *files, zf_error *fault, zf_error *error) {
    writer self = {.digester = zf_digest_start(), .fault = fault};
    begin_file(&self, engine->shape, array, path);
    bool exported =
        zf_snapshot_move(snapshot, ZF_EXPORT, array, (zf_array_stream){append, &self}, error) &&
        zf_engine_check(engine, error);
    if (exported && fault->status == ZF_OK)
        zf_bulk_writer_commit(self.file, fault);
    zf_bulk_writer_close(self.file);
    json_object_set_new(files, basename(path),
                        json_pack("{s:I, s:s}", "size_bytes", (json_int_t)self.bytes, "xxh128",
                                  zf_digest_finish(self.digester).text));
    return exported;
}

bool zf_arrays_write(zf_engine *engine, const zf_snapshot *snapshot, const char *folder,
                     json_t *files, zf_console *console, zf_error *disk_fault, zf_error *error) {
    bool exported = true;
    for (zf_array_id id = 0; exported && id < ZF_ARRAY_COUNT; id++) {
        zf_console_progress(console, (double)id / ZF_ARRAY_COUNT, "saving a checkpoint");
        zf_array array = zf_snapshot_array(snapshot->job, id);
        char *path = path_of(folder, array);
        exported = !array.is_needed ||
                   write_array(engine, snapshot, array, path, files, disk_fault, error);
        free(path);
    }
    return exported;
}

static bool check_digest(zf_bulk_reader *file, const char *saved, zf_error *error) {
    zf_digester *digester = zf_digest_start();
    int64_t done = 0, bytes = zf_bulk_reader_bytes(file);
    const char *data;
    for (int64_t count; done < bytes && (count = zf_bulk_view(file, done, &data, error)) > 0;
         done += count)
        zf_digest_add(digester, data, count);
    zf_digest found = zf_digest_finish(digester);
    return done == bytes && (strcmp(found.text, saved) == 0 ||
                             zf_refuse(error, "its checksum is not the one that was saved"));
}

static bool verify_file(const char *path, json_t *entry, zf_error *error) {
    json_int_t saved_bytes = 0;
    const char *saved_digest = "";
    json_unpack(entry, "{s:I, s:s}", "size_bytes", &saved_bytes, "xxh128", &saved_digest);
    zf_bulk_reader *file = zf_bulk_reader_open(path, error);
    if (!file)
        return false;
    int64_t bytes = zf_bulk_reader_bytes(file);
    bool is_whole = bytes == saved_bytes
                        ? check_digest(file, saved_digest, error)
                        : zf_refuse(error, "it has %" PRId64 " bytes, and was saved with %" PRId64,
                                    bytes, (int64_t)saved_bytes);
    zf_bulk_reader_close(file);
    return is_whole;
}

bool zf_arrays_verify(const char *folder, json_t *files, zf_console *console, zf_error *error) {
    double done = 0;
    ZF_FOR_EACH_MEMBER (name, entry, files) {
        if (strchr(name, '/'))
            return zf_refuse(error, "%s/manifest.json: it lists %s, outside its folder", folder,
                             name);
        zf_console_progress(console, done++ / (double)json_object_size(files), "verifying %s",
                            basename(folder));
        char *path = zf_path_absolute(folder, name);
        bool is_whole = verify_file(path, entry, error) || zf_fail_in(error, "%s", path);
        free(path);
        if (!is_whole)
            return false;
    }
    return true;
}

typedef struct {
    zf_safetensors file;
    zf_bulk_reader *data;
    zf_array array;
    const zf_param *tensor;
    int64_t next_byte;
} reader;

static bool seek_tensor(reader *self, const zf_param *tensor, zf_error *error) {
    int64_t count = tensor->columns * (self->array.per_column ? 1 : tensor->length);
    for (int64_t i = 0; i < self->file.count; i++) {
        const zf_stored_tensor *stored = &self->file.tensors[i];
        if (strcmp(stored->name, tensor->name) == 0 && stored->is_float &&
            stored->type == self->array.type &&
            stored->end - stored->start == count * zf_dtype_bytes(stored->type)) {
            self->tensor = tensor;
            self->next_byte = stored->start;
            return true;
        }
    }
    return zf_refuse(error, "%s: expected %s, with %" PRId64 " numbers in %s", self->file.path,
                     tensor->name, count, zf_dtype_name(self->array.type));
}

static bool fetch(void *file, const zf_param *tensor, void *values, int64_t bytes,
                  zf_error *error) {
    reader *self = file;
    if (tensor != self->tensor && !seek_tensor(self, tensor, error))
        return false;
    self->next_byte += bytes;
    return zf_bulk_read(self->data, self->next_byte - bytes, values, bytes, error) ||
           zf_fail_in(error, "%s", self->file.path);
}

static bool read_array(const zf_snapshot *snapshot, zf_array array, const char *folder,
                       zf_error *error) {
    char *path = path_of(folder, array);
    reader self = {.file.descriptor = -1, .array = array};
    bool read =
        (zf_group_rank(snapshot->sharding->group) > 0 ||
         (zf_safetensors_open(&self.file, path, error) &&
          ((self.data = zf_bulk_reader_open(path, error)) || zf_fail_in(error, "%s", path)))) &&
        zf_snapshot_move(snapshot, ZF_IMPORT, array, (zf_array_stream){fetch, &self}, error);
    zf_bulk_reader_close(self.data);
    zf_safetensors_close(&self.file);
    free(path);
    return read;
}

bool zf_arrays_serve(const zf_snapshot *snapshot, zf_error *error) {
    for (zf_array_id id = 0; id < ZF_ARRAY_COUNT; id++) {
        zf_array array = zf_snapshot_array(snapshot->job, id);
        if (array.is_needed &&
            !zf_snapshot_move(snapshot, ZF_EXPORT, array, (zf_array_stream){0}, error))
            return false;
    }
    return true;
}

bool zf_arrays_read(const zf_snapshot *snapshot, const char *folder, zf_console *console,
                    zf_error *error) {
    for (zf_array_id id = 0; id < ZF_ARRAY_COUNT; id++) {
        zf_console_progress(console, (double)id / ZF_ARRAY_COUNT, "loading %s", basename(folder));
        zf_array array = zf_snapshot_array(snapshot->job, id);
        if (array.is_needed && !read_array(snapshot, array, folder, error))
            return false;
    }
    zf_console_clear(console);
    return true;
}
