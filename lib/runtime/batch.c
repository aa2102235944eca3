#include "runtime/batch.h"

#include <stdlib.h>

#include "base/integers.h"
#include "base/memory.h"

/* A short batch is divided among the ranks in the proportions of a full one. */
static zf_range records_of_rank(const zf_job *job, int64_t count, int rank) {
    zf_batch_share full = zf_job_share(job, rank);
    int64_t first = zf_divide_up(full.first * count, job->global_batch);
    return (zf_range){first,
                      zf_divide_up((full.first + full.count) * count, job->global_batch) - first};
}

static void extend(zf_range *range, zf_range by) {
    if (range->count == 0)
        range->first = by.first;
    range->count += by.count;
}

static void join(zf_batch_part *part, zf_batch_part by) {
    extend(&part->records, by.records);
    extend(&part->tokens, by.tokens);
    extend(&part->micro_batches, by.micro_batches);
}

zf_batch zf_batch_pack(const zf_job *job, const zf_layout *layout, const zf_record *records,
                       int64_t count, int rank, int32_t *fields) {
    const zf_objective *objective = zf_objective_of(&job->model.shape);
    int64_t micro_batch = job->strategy.micro_batch;
    int64_t per_pass = micro_batch * layout->micro_batches_per_pass;
    zf_range own = records_of_rank(job, count, rank);
    zf_batch batch = {.records = records + own.first, .lengths = ZF_NEW(int32_t, own.count)};
    for (int other = 0; other < job->strategy.dp; other++)
        batch.pass_count = zf_max(batch.pass_count,
                                  zf_divide_up(records_of_rank(job, count, other).count, per_pass));
    for (int64_t r = 0; r < count; r++) {
        batch.all_tokens += records[r].length;
        batch.all_targets += objective->targets(&job->model, &records[r], NULL);
    }
    batch.micro_batches = ZF_NEW(zf_batch_part, own.count);
    batch.passes = ZF_NEW(zf_batch_part, batch.pass_count);
    for (int64_t r = 0; r < own.count; r++) {
        const zf_record *record = &batch.records[r];
        int64_t token = batch.whole.tokens.count;
        zf_batch_part part = {
            {r, 1}, {token, record->length}, {r / micro_batch, r % micro_batch == 0}};
        join(&batch.whole, part);
        join(&batch.micro_batches[r / micro_batch], part);
        join(&batch.passes[r / per_pass], part);
        batch.lengths[r] = (int32_t)record->length;
        objective->targets(&job->model, record, fields + ZF_TARGETS * layout->step_tokens + token);
        for (int32_t i = 0; i < record->length; i++) {
            fields[ZF_IDS * layout->step_tokens + token + i] = record->ids[i];
            fields[ZF_POSITIONS * layout->step_tokens + token + i] = i;
        }
    }
    return batch;
}

void zf_batch_free(zf_batch *batch) {
    free(batch->lengths);
    free(batch->micro_batches);
    free(batch->passes);
    *batch = (zf_batch){0};
}
