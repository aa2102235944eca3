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

static void run(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    const zf_sweep sweep = *(const zf_sweep *)arguments;
    int64_t parts = sweep.manner.parts, stride = item_count(&sweep) * ITEM_FLOATS;
    int64_t ahead = sweep.manner.ahead_bytes;
    vec sum = {0};
    for (int64_t item = begin; item < end; item++) {
        float *line = (float *)sweep.memory + item * ITEM_FLOATS;
        for (int64_t n = parts * sweep.mix.read; n > 0; n--, line += stride) {
            fetch_ahead(line, ahead);
            for (int i = 0; i < ITEM_FLOATS; i += LANES)
                sum = (vec)((vec_bits)sum | *(const vec_bits *)(line + i));
        }
        for (int64_t n = parts * sweep.mix.rewritten; n > 0; n--, line += stride) {
            fetch_ahead(line, ahead);
            for (int i = 0; i < ITEM_FLOATS; i += LANES)
                *(vec *)(line + i) += 1;
        }
        for (int64_t n = parts * sweep.mix.written; n > 0; n--, line += stride) {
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
