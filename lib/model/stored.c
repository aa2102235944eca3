#include "model/stored.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "model/field.h"

enum { CHUNK_ELEMENTS = 1 << 15, MXFP4_BLOCK = 32, EXPONENT_BIAS = 127 };

/* The config */

static bool is_fp8_scheme(const json_t *scheme) {
    const json_t *weights = zf_field_value(scheme, "weights");
    return !weights || (zf_json_is_text(json_object_get(weights, "type"), "float") &&
                        zf_integer_at(weights, "num_bits") == 8 &&
                        !json_is_false(json_object_get(weights, "symmetric")) &&
                        !zf_is_one_of(zf_text_at(weights, "actorder"), "group|dynamic"));
}

static bool check_compressed_tensors(const json_t *settings, zf_error *error) {
    const char *wanted = "of compressed-tensors, only plain fp8 is expanded";
    if (!zf_is_one_of(zf_text_at(settings, "format"), "float-quantized|naive-quantized"))
        return zf_field_refuse(settings, "format", wanted, error);
    if (json_object_size(json_object_get(settings, "transform_config")) > 0)
        return zf_field_refuse(settings, "transform_config", wanted, error);
    json_t *groups = json_object_get(settings, "config_groups");
    ZF_FOR_EACH_MEMBER (name, scheme, groups)
        if (!is_fp8_scheme(scheme))
            return zf_field_refuse(scheme, "weights", wanted, error);
    return true;
}

bool zf_quantization_check(const json_t *config, zf_error *error) {
    const json_t *settings = zf_field_value(config, "quantization_config");
    const char *method = zf_text_at(settings, "quant_method");
    if (!settings || json_is_false(settings) ||
        (json_is_object(settings) && json_object_size(settings) == 0) ||
        zf_is_one_of(method, "fp8|fbgemm_fp8|mxfp4"))
        return true;
    return (strcmp(method, "compressed-tensors") == 0
                ? check_compressed_tensors(settings, error)
                : zf_field_refuse(settings, "quant_method",
                                  "only fp8 and MXFP4 are expanded; use the original weights",
                                  error)) ||
           zf_fail_in(error, "quantization_config");
}

/* [rows, width], or NULL. */
static const json_t *stated_block(const json_t *config) {
    const json_t *settings = json_object_get(config, "quantization_config");
    const json_t *block = json_object_get(settings, "weight_block_size");
    json_t *groups = json_object_get(settings, "config_groups");
    ZF_FOR_EACH_MEMBER (name, scheme, groups)
        if (!json_is_array(block))
            block = json_object_get(json_object_get(scheme, "weights"), "block_structure");
    return block;
}

/* Codes and their scales */

bool zf_is_fp8(const zf_stored_tensor *tensor) {
    return zf_is_one_of(tensor->type_name, "F8_E4M3|F8_E5M2");
}

static bool has_bytes(const zf_stored_tensor *tensor, const char *types) {
    return zf_is_one_of(tensor->type_name, types) &&
           tensor->end - tensor->start == tensor->elements;
}

static int64_t dimension(const json_t *dimensions, int64_t index) {
    return json_integer_value(json_array_get(dimensions, (size_t)index));
}

/* The size of each of `count` blocks along a side, or 0. Only a stated size may leave the last
 * block short. */
static int64_t block_size(int64_t side, int64_t count, int64_t stated) {
    if (stated > 0 && stated <= side && zf_divide_up(side, stated) == count)
        return stated;
    return count > 0 && side % count == 0 ? side / count : 0;
}

/* Each matrix has one scale, one for each row, or a grid of them. */
static bool fit_fp8(zf_stored *codes, const json_t *block) {
    const json_t *own = codes->tensor->dimensions, *grid = codes->scales->dimensions;
    int64_t rank = zf_json_length(own);
    if (rank < 2 || !has_bytes(codes->tensor, "F8_E4M3|F8_E5M2"))
        return false;
    codes->rows = dimension(own, rank - 2);
    codes->width = dimension(own, rank - 1);
    int64_t matrices = codes->tensor->elements / (codes->rows * codes->width);
    bool is_grid = zf_json_length(grid) == rank;
    int64_t across = is_grid ? dimension(grid, rank - 1) : 1;
    int64_t down = is_grid                               ? dimension(grid, rank - 2)
                   : codes->scales->elements == matrices ? 1
                                                         : codes->rows;
    codes->block_rows = block_size(codes->rows, down, dimension(block, 0));
    codes->block_width = block_size(codes->width, across, dimension(block, 1));
    return codes->block_rows > 0 && codes->block_width > 0 &&
           codes->scales->elements == matrices * down * across;
}

/* Codes are [experts][rows][blocks][16], two to a byte, and scales [experts][rows][blocks]. */
static bool fit_mxfp4(zf_stored *codes) {
    const json_t *own = codes->tensor->dimensions, *grid = codes->scales->dimensions;
    bool fits = has_bytes(codes->tensor, "U8") && !codes->scales->is_float &&
                zf_json_length(own) == 4 && zf_json_length(grid) == 3 &&
                dimension(own, 3) == MXFP4_BLOCK / 2;
    for (int64_t i = 0; i < 3; i++)
        fits = fits && dimension(own, i) == dimension(grid, i);
    codes->is_mxfp4 = true;
    codes->rows = dimension(own, 1);
    codes->width = zf_multiply(dimension(own, 2), MXFP4_BLOCK);
    codes->block_rows = 1;
    codes->block_width = MXFP4_BLOCK;
    return fits;
}

bool zf_stored_set_scales(zf_stored *codes, const zf_stored *scales, const json_t *config,
                          zf_error *error) {
    const zf_stored_tensor *own = codes->tensor, *grid = scales->tensor;
    codes->scales_file = scales->file;
    codes->scales = grid;
    return (own->elements > 0 && (grid->is_float || has_bytes(grid, "U8|F8_E8M0")) &&
            (zf_is_fp8(own) ? fit_fp8(codes, stated_block(config)) : fit_mxfp4(codes))) ||
           zf_refuse(error, "%s: %s is %s %s, and its scales, %s, are %s %s; these do not fit",
                     codes->file->path, own->name, own->type_name,
                     zf_json_show(own->dimensions).text, grid->name, grid->type_name,
                     zf_json_show(grid->dimensions).text);
}

json_t *zf_stored_dimensions(const zf_stored *stored) {
    const json_t *own = stored->tensor->dimensions;
    return stored->is_mxfp4 ? json_pack("[III]", (json_int_t)dimension(own, 0),
                                        (json_int_t)stored->width, (json_int_t)stored->rows)
                            : json_deep_copy(own);
}

/* Reading */

/* The value of each byte. MXFP4's holds two codes, the first in its low half. */
static float e4m3[256], e5m2[256], e8m0[256], e2m1_pairs[256][2];

static float finite_value(int code, int exponent_bits, int fraction_bits) {
    int one = 1 << fraction_bits, fraction = code & (one - 1);
    int exponent = (code >> fraction_bits) & ((1 << exponent_bits) - 1);
    int bias = (1 << (exponent_bits - 1)) - 1;
    float size = exponent > 0 ? ldexpf((float)(one + fraction), exponent - bias - fraction_bits)
                              : ldexpf((float)fraction, 1 - bias - fraction_bits);
    return code >> (exponent_bits + fraction_bits) ? -size : size;
}

static void fill_tables(void) {
    for (int code = 0; code < 256; code++) {
        e4m3[code] = (code & 0x7F) == 0x7F ? NAN : finite_value(code, 4, 3);
        e5m2[code] = (code & 0x7C) == 0x7C ? NAN : finite_value(code, 5, 2);
        e8m0[code] = code == 0xFF ? NAN : ldexpf(1, code - EXPONENT_BIAS);
        e2m1_pairs[code][0] = finite_value(code & 0xF, 2, 1);
        e2m1_pairs[code][1] = finite_value(code >> 4, 2, 1);
    }
}

/* At most a chunk of floats, or of bytes that `table` gives the values of. */
static bool read_chunk(const zf_safetensors *file, const zf_stored_tensor *tensor,
                       const float *table, int64_t first, int64_t count, float *values,
                       zf_error *error) {
    uint8_t raw[CHUNK_ELEMENTS * 2];
    int64_t size = tensor->is_float ? zf_dtype_bytes(tensor->type) : 1;
    bool is_direct = size == sizeof *values;
    if (!zf_safetensors_read(file, tensor->start + first * size, count * size,
                             is_direct ? (void *)values : raw, error))
        return false;
    if (tensor->is_float && !is_direct)
        zf_to_floats(values, raw, tensor->type, count);
    for (int64_t i = 0; !tensor->is_float && i < count; i++)
        values[i] = table[raw[i]];
    return true;
}

static bool read_run(const zf_safetensors *file, const zf_stored_tensor *tensor, const float *table,
                     int64_t first, int64_t count, float *values, zf_error *error) {
    for (int64_t done = 0; done < count; done += CHUNK_ELEMENTS)
        if (!read_chunk(file, tensor, table, first + done, zf_min(CHUNK_ELEMENTS, count - done),
                        values + done, error))
            return false;
    return true;
}

static bool read_pairs(const zf_stored *stored, int64_t first, int64_t count, float *values,
                       zf_error *error) {
    int64_t skipped = first % 2, bytes = zf_divide_up(skipped + count, 2);
    uint8_t *codes = ZF_NEW(uint8_t, bytes);
    bool read =
        zf_safetensors_read(stored->file, stored->tensor->start + first / 2, bytes, codes, error);
    values[0] = e2m1_pairs[codes[0]][skipped];
    for (int64_t i = skipped; i + 1 < count; i += 2)
        memcpy(values + i, e2m1_pairs[codes[(i + skipped) / 2]], sizeof *e2m1_pairs);
    values[count - 1] = e2m1_pairs[codes[bytes - 1]][(skipped + count - 1) % 2];
    free(codes);
    return read;
}

/* The inner loop has a fixed length, so that the compiler vectorizes it. */
static void multiply(float *values, int64_t count, float scale) {
    enum { LANES = 8 };
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (int j = 0; j < LANES; j++)
            values[i + j] *= scale;
    for (; i < count; i++)
        values[i] *= scale;
}

/* The row of the scales that a row of the codes has. Both are counted through all matrices. */
static int64_t row_of_scales(const zf_stored *stored, int64_t row) {
    return row / stored->rows * zf_divide_up(stored->rows, stored->block_rows) +
           row % stored->rows / stored->block_rows;
}

static bool apply_scales(const zf_stored *stored, int64_t first, int64_t count, float *values,
                         zf_error *error) {
    int64_t width = stored->width, block = stored->block_width, across = zf_divide_up(width, block);
    int64_t top = row_of_scales(stored, first / width), end = first + count;
    int64_t needed = (row_of_scales(stored, (end - 1) / width) + 1 - top) * across;
    float *scales = ZF_NEW(float, needed);
    bool read =
        read_run(stored->scales_file, stored->scales, e8m0, top * across, needed, scales, error);
    for (int64_t at = first; at < end;) {
        int64_t row = at / width, row_end = zf_min((row + 1) * width, end);
        int64_t index = at % width / block;
        const float *of_row = scales + (row_of_scales(stored, row) - top) * across;
        for (; at < row_end; index++) {
            int64_t run = zf_min(row * width + (index + 1) * block, row_end) - at;
            multiply(values + (at - first), run, of_row[index]);
            at += run;
        }
    }
    free(scales);
    return read;
}

bool zf_stored_read(const zf_stored *stored, int64_t first, int64_t count, float *values,
                    zf_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_tables);
    const float *table = strcmp(stored->tensor->type_name, "F8_E5M2") == 0 ? e5m2 : e4m3;
    bool read = true;
    for (int64_t done = 0; read && done < count; done += CHUNK_ELEMENTS) {
        int64_t at = first + done, chunk = zf_min(CHUNK_ELEMENTS, count - done);
        float *to = values + done;
        read = (stored->is_mxfp4
                    ? read_pairs(stored, at, chunk, to, error)
                    : read_chunk(stored->file, stored->tensor, table, at, chunk, to, error)) &&
               (!stored->scales || apply_scales(stored, at, chunk, to, error));
    }
    return read;
}
