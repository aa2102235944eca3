/* A card's copies cost the host's cores nothing, so a modelled one writes no gradients. The staging
 * buffer holds what it held before: at first what is put there here, and after an update the new
 * weights. Both are drawn from one distribution, so one set of column norms fits either. */
#include "bench/rehearsal.h"

#include <string.h>

#include "base/random.h"
#include "predict/speed.h"

enum { SAMPLE_NUMBERS = 4099 }; /* a prime, so that neighbouring columns differ */

static const float deviation = 0.02F;

/* A hot column's squared norm over a cold one's. An update_interval of "auto" then comes to 3 too,
 * which is what zf-plan assumes. */
static const float hot_ratio = 3;

zf_modelled_gpu zf_rehearsal_gpu(const zf_job *job, const zf_gpu *gpu) {
    return (zf_modelled_gpu){.card = gpu->name,
                             .memory_bytes = gpu->memory_mib << 20,
                             .kernels = zf_kernel_rates_of(job, gpu),
                             .link_bytes_per_second = zf_usual_node(gpu).pcie_bytes_per_second};
}

static void fill(void *to, zf_dtype type, int64_t count, const void *sample) {
    for (int64_t at = 0; at < count; at += SAMPLE_NUMBERS)
        memcpy(zf_element(to, type, at), sample,
               (size_t)(zf_min(SAMPLE_NUMBERS, count - at) * zf_dtype_bytes(type)));
}

/* Spreads the future hot columns evenly, so that the cold ones have gaps as real ones do. */
static void write_norms(const zf_piece *piece, float *norms) {
    int64_t columns = piece->size.columns, hot = piece->size.hot_columns;
    float squared_norm = (float)piece->length * deviation * deviation;
    for (int64_t column = 0; column < columns; column++)
        norms[column] = column * hot % columns < hot ? hot_ratio * squared_norm : squared_norm;
}

void zf_rehearsal_stage(zf_engine *engine) {
    const zf_partition *partition = &engine->layout.partition;
    void *staging = engine->memory.at[ZF_STAGING];
    float *norms = engine->memory.at[ZF_HOST_NORMS], sample[SAMPLE_NUMBERS];
    zf_random random = zf_random_start(engine->job->seed, 0);
    for (int64_t i = 0; i < SAMPLE_NUMBERS; i++)
        sample[i] = deviation * zf_random_normal(&random);

    for (int64_t i = 0; i < partition->piece_count; i++) {
        const zf_piece *piece = &partition->pieces[i];
        write_norms(piece, norms + piece->start.columns);
        if (engine->job->strategy.offload == ZF_OFFLOAD_NONE)
            continue;
        fill(staging, ZF_FP32, piece->size.parameters, sample);
        zf_zenflow_load(engine->optimizer, piece, staging);
    }
    zf_from_floats(sample, engine->type, sample, SAMPLE_NUMBERS);
    fill(staging, engine->type,
         engine->layout.buffers[ZF_STAGING].bytes / zf_dtype_bytes(engine->type), sample);
}
