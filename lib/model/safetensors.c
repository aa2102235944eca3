#include "model/safetensors.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bounds.h"
#include "base/integers.h"
#include "base/json.h"
#include "base/json_text.h"
#include "base/memory.h"
#include "base/text.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are used as they are stored");

enum { LENGTH_BYTES = 8, MOST_HEADER_BYTES = 100000000 /* the format's own limit */ };

static const char *const type_names[] = {[ZF_FP32] = "F32", [ZF_BF16] = "BF16", [ZF_FP16] = "F16"};

static bool read_at(int descriptor, int64_t start, int64_t bytes, char *to, zf_error *error) {
    for (int64_t done = 0; done < bytes;) {
        ssize_t got = pread(descriptor, to + done, (size_t)(bytes - done), start + done);
        if (got == 0 || (got < 0 && errno != EINTR))
            return zf_fail(error, ZF_FAILED, "cannot read: %s",
                           got == 0 ? "the file was cut off while in use" : strerror(errno));
        done += zf_max(got, 0);
    }
    return true;
}

bool zf_safetensors_read(const zf_safetensors *file, int64_t start, int64_t bytes, void *to,
                         zf_error *error) {
    return read_at(file->descriptor, start, bytes, to, error) ||
           zf_fail_in(error, "%s", file->path);
}

static bool check_whole(int64_t file_bytes, int64_t needed_bytes, zf_error *error) {
    return file_bytes >= needed_bytes ||
           zf_refuse(error,
                     "the file is cut off: it has %" PRId64 " bytes and needs at least %" PRId64
                     "; copy or download it again",
                     file_bytes, needed_bytes);
}

static bool read_header(zf_safetensors *file, int64_t file_bytes, int64_t *data_start,
                        zf_error *error) {
    int64_t length;
    if (!check_whole(file_bytes, LENGTH_BYTES, error) ||
        !read_at(file->descriptor, 0, LENGTH_BYTES, (char *)&length, error))
        return false;
    if (memcmp(&length, "version ", LENGTH_BYTES) == 0)
        return zf_refuse(error, "this is a Git LFS pointer; run `git lfs pull`");
    if (length < 0 || length > MOST_HEADER_BYTES)
        return zf_refuse(error,
                         "not a safetensors file: it claims a header of %" PRIu64
                         " bytes, " ZF_OVER_LIMIT("%d MB"),
                         (uint64_t)length, MOST_HEADER_BYTES / 1000000);
    *data_start = LENGTH_BYTES + length;
    if (!check_whole(file_bytes, *data_start, error))
        return false;
    char *text = ZF_NEW(char, length);
    bool read = read_at(file->descriptor, LENGTH_BYTES, length, text, error);
    json_error_t syntax = {.text = ""};
    if (read)
        file->header = zf_json_parse(text, length, JSON_REJECT_DUPLICATES, &syntax);
    free(text);
    return read && (json_is_object(file->header) ||
                    zf_refuse(error, "not a safetensors file: bad header: %s",
                              file->header ? "expected an object" : syntax.text));
}

/* -1 unless this is a list of whole numbers. */
static int64_t count_elements(const json_t *dimensions) {
    int64_t elements = json_is_array(dimensions) ? 1 : -1;
    ZF_FOR_EACH_ITEM (dimension, dimensions) {
        if (!json_is_integer(dimension) || json_integer_value(dimension) < 0)
            return -1;
        elements = zf_multiply(elements, json_integer_value(dimension));
    }
    return elements;
}

static bool read_entry(json_t *entry, int64_t data_start, zf_stored_tensor *tensor,
                       zf_error *error) {
    json_int_t start = 0, end = 0;
    tensor->dimensions = json_object_get(entry, "shape");
    int64_t elements = tensor->elements = count_elements(tensor->dimensions);
    if (json_unpack(entry, "{s:s, s:[II!]}", "dtype", &tensor->type_name, "data_offsets", &start,
                    &end) != 0 ||
        elements < 0 || start < 0 || end < start)
        return zf_refuse(error, "the header is damaged: %s is described as %s", tensor->name,
                         zf_json_show(entry).text);
    tensor->start = zf_add(data_start, start);
    tensor->end = zf_add(data_start, end);
    for (zf_dtype type = 0; type < ZF_COUNT(type_names); type++)
        if (strcmp(tensor->type_name, type_names[type]) == 0) {
            tensor->is_float = true;
            tensor->type = type;
        }
    if (tensor->is_float && zf_multiply(elements, zf_dtype_bytes(tensor->type)) != end - start)
        return zf_refuse(error,
                         "the header is damaged: %s is %s %s, but is given %" PRId64 " bytes",
                         tensor->name, tensor->type_name, zf_json_show(tensor->dimensions).text,
                         (int64_t)(end - start));
    return true;
}

static bool read_entries(zf_safetensors *file, int64_t data_start, zf_error *error) {
    json_object_del(file->header, "__metadata__");
    file->tensors = ZF_NEW(zf_stored_tensor, (int64_t)json_object_size(file->header));
    ZF_FOR_EACH_MEMBER (name, entry, file->header) {
        zf_stored_tensor *tensor = &file->tensors[file->count++];
        tensor->name = name;
        if (!read_entry(entry, data_start, tensor, error))
            return false;
    }
    return true;
}

static int by_place(const void *left, const void *right) {
    const zf_stored_tensor *a = left, *b = right;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static bool check_coverage(zf_safetensors *file, int64_t data_start, int64_t file_bytes,
                           zf_error *error) {
    qsort(file->tensors, (size_t)file->count, sizeof *file->tensors, by_place);
    int64_t covered = data_start;
    for (int64_t i = 0; i < file->count; i++) {
        const zf_stored_tensor *tensor = &file->tensors[i];
        if (tensor->start != covered)
            return zf_refuse(error, "the header is damaged: %s %s", tensor->name,
                             tensor->start < covered ? "overlaps another tensor" : "follows a gap");
        covered = tensor->end;
    }
    if (covered < file_bytes)
        return zf_refuse(error, "the file is damaged: %" PRId64 " bytes follow its last tensor",
                         file_bytes - covered);
    return check_whole(file_bytes, covered, error);
}

bool zf_safetensors_open(zf_safetensors *file, const char *path, zf_error *error) {
    *file = (zf_safetensors){.path = zf_copy_text(path)};
    file->descriptor =
        open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not hold this up */
    struct stat status;
    if (file->descriptor < 0 || fstat(file->descriptor, &status) != 0)
        return zf_refuse(error, "%s: cannot open: %m", path);
    if (!S_ISREG(status.st_mode))
        return zf_refuse(error, "%s: expected a file, found a pipe, a device or a folder", path);
    int64_t data_start = 0;
    return (read_header(file, status.st_size, &data_start, error) &&
            read_entries(file, data_start, error) &&
            check_coverage(file, data_start, status.st_size, error)) ||
           zf_fail_in(error, "%s", path);
}

void zf_safetensors_close(zf_safetensors *file) {
    if (file->descriptor >= 0)
        close(file->descriptor);
    json_decref(file->header);
    free(file->tensors);
    free(file->path);
}

json_t *zf_safetensors_dimensions(const zf_param *tensor) {
    json_int_t columns = tensor->columns, length = tensor->length;
    if (zf_is_vector(tensor))
        return json_pack("[I]", length);
    if (tensor->kind == ZF_FILTER)
        return json_pack("[IiI]", length, 1, columns);
    return tensor->transposed ? json_pack("[II]", length, columns)
                              : json_pack("[II]", columns, length);
}

zf_stored_type zf_stored_type_of(zf_dtype type) {
    return (zf_stored_type){type_names[type], zf_dtype_bytes(type)};
}

json_t *zf_safetensors_new_header(void) {
    return json_pack("{s:{s:s}}", "__metadata__", "format", "pt");
}

void zf_safetensors_list(json_t *header, const char *name, const char *type, json_t *dimensions,
                         int64_t start, int64_t end) {
    json_object_set_new(header, name,
                        json_pack("{s:s, s:o, s:[II]}", "dtype", type, "shape", dimensions,
                                  "data_offsets", (json_int_t)start, (json_int_t)end));
}

int64_t zf_safetensors_add(json_t *header, const char *name, zf_stored_type type,
                           json_t *dimensions, int64_t start) {
    int64_t end = start + count_elements(dimensions) * type.bytes;
    zf_safetensors_list(header, name, type.name, dimensions, start, end);
    return end;
}

void zf_safetensors_print_header(FILE *stream, const json_t *header) {
    char *text = json_dumps(header, JSON_COMPACT);
    ZF_REQUIRE(text);
    /* Spaces pad the header, so that a reader that maps the file finds the data aligned. */
    int64_t length = zf_round_up((int64_t)strlen(text), LENGTH_BYTES);
    fwrite(&length, sizeof length, 1, stream);
    fprintf(stream, "%-*s", (int)length, text);
    free(text);
}
