/* A card's copies cost the host's cores nothing, so a modelled one writes no gradients. The staging
 * buffer holds what it held before: at first what is put there here, and later the new weights or,
 * if it is compact, a window's sum. All are drawn from one distribution, so one set of column norms
 * and scales fits any of them. */
#include "bench/rehearsal.h"

#include <math.h>
#include <string.h>

#include "base/compact.h"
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

static void fill(void *to, int64_t count, const void *sample, int64_t number_bytes) {
    for (int64_t at = 0; at < count; at += SAMPLE_NUMBERS)
        memcpy((char *)to + at * number_bytes, sample,
               (size_t)(zf_min(SAMPLE_NUMBERS, count - at) * number_bytes));
}

/* Makes the sample e4m3 in place, and gives every column its scale. Each gets moments too, since
 * the host skips a column that has none, and after a while few of an embedding's are left so. */
static void stage_compact(const zf_engine *engine, float *sample) {
    float largest = 0, *scales = engine->memory.at[ZF_HOST_SCALES];
    zf_column_header *headers = engine->memory.at[ZF_COLUMN_HEADERS];
    for (int64_t i = 0; i < SAMPLE_NUMBERS; i++)
        largest = fmaxf(largest, fabsf(sample[i]));
    float scale = zf_scale_for(largest);
    for (int64_t i = 0; i < SAMPLE_NUMBERS; i++)
        ((uint8_t *)sample)[i] = zf_to_e4m3(sample[i] / scale, ZF_NEAREST);
    for (int64_t column = 0; column < engine->layout.partition.total.columns; column++) {
        scales[column] = scale;
        headers[column] = (zf_column_header){.first_scale = scale, .second_scale = scale * scale};
    }
    fill(engine->memory.at[ZF_MOMENTS], engine->layout.buffers[ZF_MOMENTS].bytes, sample, 1);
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
        fill(staging, piece->size.parameters, sample, sizeof *sample);
        zf_zenflow_load(engine->optimizer, piece, staging);
    }
    if (engine->layout.is_compact)
        stage_compact(engine, sample);
    else
        zf_from_floats(sample, engine->type, sample, SAMPLE_NUMBERS);
    int64_t number_bytes = engine->layout.staged_bytes;
    fill(staging, engine->layout.buffers[ZF_STAGING].bytes / number_bytes, sample, number_bytes);
}
