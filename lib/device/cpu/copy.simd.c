/* Copies. A large one goes round the cache, which memcpy would not do for a thread's share of it.
 */
#include "base/integers.h"
#include "device/cpu/kernels.h"
#include "device/cpu/streaming.h"

enum { TRACKS = 4 };

VEC_INLINE void stream_bytes(char *to, const char *from, int64_t bytes, int64_t tracks) {
    int64_t start = zf_min((int64_t)(-(uintptr_t)to % LINE_BYTES), bytes);
    int64_t each = (bytes - start) / tracks / LINE_BYTES * LINE_BYTES, stop = start + tracks * each;
    memcpy(to, from, (size_t)start);
    for (int64_t first = start; first < start + each; first += LINE_BYTES)
        for (int64_t at = first; at < stop; at += each) {
            fetch_ahead(from + at, AHEAD_BYTES);
#pragma GCC unroll 4
            for (int64_t i = 0; i < LINE_FLOATS; i += LANES)
                vec_put((float *)(to + at) + i, vec_load(from + at, ZF_FP32, i, LINE_FLOATS), true);
        }
    memcpy(to + stop, from + stop, (size_t)(bytes - stop));
}

static void copy_bytes(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_cpu_copy *copy = arguments;
    if (copy->bytes < LARGE_BYTES) {
        memcpy(copy->to + begin, copy->from + begin, (size_t)(end - begin));
        return;
    }
    stream_bytes(copy->to + begin, copy->from + begin, end - begin, TRACKS);
    finish_puts();
}

zf_work ZF_SIMD(zf_cpu_copy_work)(const zf_cpu_copy *copy) {
    return (zf_work){copy_bytes, copy->bytes, LARGE_BYTES};
}

static char *column_of(const void *array, int64_t column, int64_t stride, zf_column_shards shards) {
    int64_t shard = shards.columns > 0 ? column / shards.columns : 0;
    return (char *)array + shard * shards.stride_bytes + (column - shard * shards.columns) * stride;
}

static void move_columns(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_move_columns_op op = *(const zf_move_columns_op *)arguments;
    int64_t bytes = op.column_bytes;
    for (int64_t i = begin; i < end; i++) {
        char *to = column_of(op.to, op.to_index ? op.to_index[i] : i,
                             ZF_OR(op.to_stride_bytes, bytes), op.to_shards);
        const char *from = column_of(op.from, op.from_index ? op.from_index[i] : i,
                                     ZF_OR(op.from_stride_bytes, bytes), op.from_shards);
        if (op.columns * bytes < LARGE_BYTES)
            memcpy(to, from, (size_t)bytes);
        else
            stream_bytes(to, from, bytes, 1);
    }
    finish_puts();
}

ZF_CPU_KERNEL(move_columns) {
    return (zf_work){move_columns, op->columns, 4 * zf_grain(op->column_bytes)};
}
