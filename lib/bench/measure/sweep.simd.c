#include "bench/measure/sweep.h"

#include "device/cpu/streaming.h"

enum { ITEM_FLOATS = ZF_SWEEP_ITEM_BYTES / sizeof(float), GRAIN_BYTES = 2 << 20 };

static int64_t stream_count(const zf_sweep *sweep) {
    return sweep->manner.parts * (sweep->mix.read + sweep->mix.rewritten + sweep->mix.written);
}

/* Streams start nine cache lines apart within a page, so that they do not share the cache's sets.
 */
static int64_t item_count(const zf_sweep *sweep) {
    int64_t most = sweep->bytes / stream_count(sweep) / ZF_SWEEP_ITEM_BYTES;
    return most < 9 ? most : most - (most - 9) % 64;
}

/* The streams of one use. */
typedef struct {
    float *first, *end;
    int64_t count, stream_stride, item_stride;
} streams;

static streams lay_out(const zf_sweep *sweep, float *first, int64_t arrays) {
    int64_t count = sweep->manner.parts * arrays, length = item_count(sweep) * ITEM_FLOATS;
    bool interleaves = sweep->manner.interleaves;
    return (streams){first, first + count * length, count, interleaves ? ITEM_FLOATS : length,
                     (interleaves ? count : 1) * ITEM_FLOATS};
}

VEC_INLINE float *line_of(streams of, int64_t stream, int64_t item) {
    return of.first + stream * of.stream_stride + item * of.item_stride;
}

static void run(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    const zf_sweep sweep = *(const zf_sweep *)arguments;
    streams read = lay_out(&sweep, sweep.memory, sweep.mix.read);
    streams rewritten = lay_out(&sweep, read.end, sweep.mix.rewritten);
    streams written = lay_out(&sweep, rewritten.end, sweep.mix.written);
    int64_t ahead = sweep.manner.ahead_bytes;
    vec sum = {0};
    for (int64_t item = begin; item < end; item++) {
        for (int64_t stream = 0; stream < read.count; stream++) {
            const float *line = line_of(read, stream, item);
            fetch_ahead(line, ahead);
            for (int i = 0; i < ITEM_FLOATS; i += LANES)
                sum = (vec)((vec_bits)sum | *(const vec_bits *)(line + i));
        }
        for (int64_t stream = 0; stream < rewritten.count; stream++) {
            float *line = line_of(rewritten, stream, item);
            fetch_ahead(line, ahead);
            for (int i = 0; i < ITEM_FLOATS; i += LANES)
                *(vec *)(line + i) += 1;
        }
        for (int64_t stream = 0; stream < written.count; stream++) {
            float *line = line_of(written, stream, item);
            if (!sweep.manner.skips_cache)
                fetch_ahead(line, ahead);
            for (int i = 0; i < ITEM_FLOATS; i += LANES)
                vec_put(line + i, vec_splat(1), sweep.manner.skips_cache);
        }
    }
    finish_puts();
    vec_store(scratch, ZF_FP32, 0, LANES, sum); /* or the reads could be left out */
}

zf_work ZF_SIMD(zf_sweep_work)(const zf_sweep *sweep) {
    return (zf_work){run, item_count(sweep),
                     GRAIN_BYTES / ZF_SWEEP_ITEM_BYTES / stream_count(sweep)};
}
