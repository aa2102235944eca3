#include "train/checkpoint/arrays.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/digest.h"
#include "base/json.h"
#include "base/path.h"
#include "train/checkpoint/array_file.h"
#include "train/checkpoint/bulk_io.h"
#include "train/checkpoint/manifest.h"

enum { MOST_ENTRY_BYTES = 256 /* of a tensor in a header */ };

static int64_t rows_of(const zf_piece *piece, zf_array array, bool has_hot) {
    return !array.only_hot ? piece->size.columns : has_hot ? piece->size.hot_columns : 0;
}

/* The rows of the tensor that a piece starts. */
static int64_t rows_from(const zf_snapshot *snapshot, const zf_piece *first, zf_array array) {
    const zf_partition *partition = &snapshot->sharding->layout->partition;
    const zf_piece *end = partition->pieces + partition->piece_count;
    int64_t rows = 0;
    for (const zf_piece *piece = first; piece < end && piece->tensor == first->tensor; piece++)
        rows += rows_of(piece, array, zf_snapshot_has_hot(snapshot));
    return rows;
}

int64_t zf_arrays_bytes(const zf_job *job) {
    zf_layout layout = zf_layout_begin(job, &job->strategy);
    const zf_piece *end = layout.partition.pieces + layout.partition.piece_count;
    int64_t bytes = 0;
    for (zf_array_id id = 0; id < ZF_ARRAY_COUNT; id++) {
        zf_array array = zf_snapshot_array(job, id);
        for (const zf_piece *piece = layout.partition.pieces; array.is_needed && piece < end;
             piece++)
            bytes += MOST_ENTRY_BYTES +
                     rows_of(piece, array, true) * zf_array_row_bytes(array, piece->tensor);
    }
    zf_layout_free(&layout);
    return bytes;
}

bool zf_arrays_include(const json_t *manifest, zf_array array) {
    return array.is_needed && (array.id != ZF_HEADERS_ARRAY || zf_manifest_version(manifest) > 1);
}

/* Writing */

typedef struct {
    zf_bulk_writer *file;
    zf_digester *digester;
    int64_t bytes;
    zf_error *fault;
} writer;

static void append(writer *self, const void *values, int64_t bytes) {
    if (self->fault->status != ZF_OK)
        return;
    zf_digest_add(self->digester, values, bytes);
    zf_bulk_write(self->file, values, bytes, self->fault);
}

static bool append_rows(void *file, const zf_piece *piece, void *values, int64_t bytes,
                        zf_error *error) {
    (void)piece, (void)error;
    append(file, values, bytes);
    return true;
}

/* It has the trained tensors, each as [rows, width], or as [rows] where a row is one number. */
static json_t *make_header(const zf_snapshot *snapshot, zf_array array, int64_t *data_bytes) {
    const zf_partition *partition = &snapshot->sharding->layout->partition;
    json_t *header = zf_safetensors_new_header();
    for (int64_t i = 0; i < partition->piece_count; i++) {
        const zf_piece *piece = &partition->pieces[i];
        if (piece->first_column > 0)
            continue;
        json_t *dimensions = json_pack("[I]", (json_int_t)rows_from(snapshot, piece, array));
        if (array.width != 1)
            json_array_append_new(dimensions, json_integer(zf_array_width(array, piece->tensor)));
        *data_bytes =
            zf_safetensors_add(header, piece->tensor->name, array.type, dimensions, *data_bytes);
    }
    return header;
}

static void begin_file(writer *self, const zf_snapshot *snapshot, zf_array array,
                       const char *path) {
    char *text;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    ZF_REQUIRE(stream);
    json_t *header = make_header(snapshot, array, &self->bytes);
    zf_safetensors_print_header(stream, header);
    fclose(stream);
    self->bytes += (int64_t)size;
    if (self->fault->status == ZF_OK)
        self->file = zf_bulk_writer_open(path, self->bytes, self->fault);
    append(self, text, (int64_t)size);
    json_decref(header);
    free(text);
}

static bool write_array(zf_engine *engine, const zf_snapshot *snapshot, zf_array array,
                        const char *path, json_t *files, zf_error *fault, zf_error *error) {
    writer self = {.digester = zf_digest_start(), .fault = fault};
    begin_file(&self, snapshot, array, path);
    bool exported = zf_snapshot_move(snapshot, ZF_EXPORT, array,
                                     (zf_array_stream){append_rows, &self}, error) &&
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
        char *path = zf_array_path(folder, array);
        exported = !array.is_needed ||
                   write_array(engine, snapshot, array, path, files, disk_fault, error);
        free(path);
    }
    return exported;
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

/* Reading */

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
    const zf_snapshot *snapshot;
    zf_array array;
    zf_array_file *file;
    const zf_param *tensor; /* that is being read */
} reader;

static bool fetch_rows(void *file, const zf_piece *piece, void *values, int64_t bytes,
                       zf_error *error) {
    reader *self = file;
    bool is_there = piece->tensor == self->tensor ||
                    zf_array_file_seek(self->file, piece->tensor,
                                       rows_from(self->snapshot, piece, self->array), 0, error);
    self->tensor = piece->tensor;
    return is_there && zf_array_file_read(self->file, values, bytes, error);
}

static bool read_array(const zf_snapshot *snapshot, zf_array array, const char *folder,
                       const json_t *manifest, zf_error *error) {
    reader self = {snapshot, .array = array};
    bool read =
        (zf_group_rank(snapshot->sharding->group) > 0 ||
         (self.file = zf_array_file_open(folder, manifest, array, error))) &&
        zf_snapshot_move(snapshot, ZF_IMPORT, array, (zf_array_stream){fetch_rows, &self}, error);
    zf_array_file_close(self.file);
    return read;
}

bool zf_arrays_read(const zf_snapshot *snapshot, const char *folder, const json_t *manifest,
                    zf_console *console, zf_error *error) {
    for (zf_array_id id = 0; id < ZF_ARRAY_COUNT; id++) {
        zf_console_progress(console, (double)id / ZF_ARRAY_COUNT, "loading %s", basename(folder));
        zf_array array = zf_snapshot_array(snapshot->job, id);
        if (zf_arrays_include(manifest, array) &&
            !read_array(snapshot, array, folder, manifest, error))
            return false;
    }
    zf_console_clear(console);
    return true;
}
