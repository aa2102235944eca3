#include "runtime/batch.h"

#include <stdlib.h>

#include "base/memory.h"
#include "model/rope_table.h"

/* A short batch is divided among the ranks in the proportions of a full one. */
static zf_range records_of_rank(const zf_job *job, int64_t count, int rank) {
    zf_batch_share full = zf_job_share(job, rank);
    int64_t first = zf_divide_up(full.first * count, job->global_batch);
    int64_t end = zf_divide_up((full.first + full.count) * count, job->global_batch);
    return (zf_range){first, end - first};
}

typedef struct {
    const zf_record *record;
    int64_t micro_batch;
} assignment;

/* By micro-batch, then the longest first. Ties keep the step's order, so all ranks sort alike. */
static int compare(const void *left, const void *right) {
    const assignment *a = left, *b = right;
    if (a->micro_batch != b->micro_batch)
        return a->micro_batch < b->micro_batch ? -1 : 1;
    if (a->record->length != b->record->length)
        return a->record->length > b->record->length ? -1 : 1;
    return (a->record > b->record) - (a->record < b->record);
}

/* First fit, longest first, in one scan for each length. Returns the records in packed order. */
static assignment *assign(const zf_record *records, int64_t count, int64_t room) {
    assignment *order = ZF_NEW(assignment, count);
    int64_t *filled = ZF_NEW(int64_t, count);
    for (int64_t r = 0; r < count; r++)
        order[r].record = &records[r];
    qsort(order, (size_t)count, sizeof *order, compare);
    for (assignment *next = order; next < order + count; next++) {
        if (next > order && next[-1].record->length == next->record->length)
            next->micro_batch = next[-1].micro_batch;
        while (filled[next->micro_batch] + next->record->length > room)
            next->micro_batch++;
        filled[next->micro_batch] += next->record->length;
    }
    qsort(order, (size_t)count, sizeof *order, compare);
    free(filled);
    return order;
}

static void extend(zf_range *range, zf_range by) {
    *range = (zf_range){range->count > 0 ? range->first : by.first, range->count + by.count};
}

static void join(zf_batch_part *part, zf_batch_part by) {
    extend(&part->records, by.records);
    extend(&part->tokens, by.tokens);
    extend(&part->targets, by.targets);
    extend(&part->micro_batches, by.micro_batches);
}

/* One rank's batch, as if there were no others. */
static zf_batch divide(const zf_job *job, const zf_layout *layout, const zf_record *records,
                       int64_t count) {
    const zf_objective *objective = zf_objective_of(&job->model.shape);
    zf_batch batch = {.records = ZF_NEW(zf_record, count),
                      .lengths = ZF_NEW(int32_t, count),
                      .places = ZF_NEW(int64_t, count),
                      .micro_batches = ZF_NEW(zf_batch_part, count),
                      .passes = ZF_NEW(zf_batch_part, job->strategy.passes)};
    assignment *order = assign(records, count, layout->micro_batch.tokens);
    for (int64_t r = 0; r < count; r++) {
        const zf_record *record = order[r].record;
        zf_batch_part *micro = &batch.micro_batches[order[r].micro_batch];
        zf_batch_part part = {
            .records = {r, 1},
            .tokens = {batch.whole.tokens.count, record->length},
            .targets = {batch.whole.targets.count, objective->targets(&job->model, record, NULL)},
            .micro_batches = {order[r].micro_batch, micro->records.count == 0}};
        join(micro, part);
        join(&batch.whole, part);
        batch.records[r] = *record;
        batch.places[r] = record - records;
        batch.lengths[r] = (int32_t)record->length;
    }
    free(order);

    batch.micro_batch_count = batch.whole.micro_batches.count;
    zf_batch_part *pass = batch.passes;
    for (int64_t i = 0; i < batch.micro_batch_count; i++) {
        pass += pass->tokens.count + batch.micro_batches[i].tokens.count > layout->pass_tokens;
        ZF_REQUIRE(pass < batch.passes + job->strategy.passes);
        join(pass, batch.micro_batches[i]);
    }
    batch.pass_count = pass - batch.passes + 1;
    return batch;
}

static void write_positions(const zf_shape *shape, const zf_record *record, int32_t *positions) {
    for (int32_t i = 0, counted = 0; i < record->length; i++) {
        if (shape->positions_skip_padding)
            positions[i] = record->ids[i] == shape->padding_token ? 0 : ++counted;
        else
            positions[i] = i;
    }
}

static void write_fields(const zf_job *job, const zf_batch *batch, const zf_batch_part *pass,
                         int64_t first_record, int32_t *const field[ZF_TOKEN_FIELDS]) {
    const zf_objective *objective = zf_objective_of(&job->model.shape);
    ZF_REQUIRE(pass->tokens.count <= INT32_MAX);
    int32_t *labels = ZF_NEW(int32_t, job->seq_len);
    int64_t token = pass->tokens.first, target = pass->targets.first;
    for (int64_t r = 0; r < pass->records.count; r++) {
        const zf_record *record = &batch->records[pass->records.first + r];
        int32_t number = (int32_t)(first_record + batch->places[pass->records.first + r]);
        objective->targets(&job->model, record, labels);
        write_positions(&job->model.shape, record, field[ZF_POSITIONS] + token);
        int32_t rope_row =
            (int32_t)zf_first_rope_row(&job->model.shape, job->seq_len, record->length);
        for (int32_t i = 0; i < record->length; i++, token++) {
            field[ZF_IDS][token] = record->ids[i];
            if (job->model.shape.positions == ZF_ROTARY_POSITIONS)
                field[ZF_ROPE_ROWS][token] = rope_row + i;
            else
                field[ZF_TOKEN_TYPES][token] = record->token_types ? record->token_types[i] : 0;
            field[ZF_RECORD_NUMBERS][token] = number;
            if (labels[i] == ZF_NO_LABEL)
                continue;
            field[ZF_TARGETS][target] = labels[i];
            field[ZF_TARGET_POSITIONS][target] = field[ZF_POSITIONS][token];
            field[ZF_TARGET_RECORDS][target] = number;
            field[ZF_TARGET_ROWS][target++] = (int32_t)(token - pass->tokens.first);
        }
    }
    free(labels);
}

zf_batch zf_batch_pack(const zf_job *job, const zf_layout *layout, const zf_record *records,
                       int64_t count, int rank, int32_t *fields) {
    zf_range own = records_of_rank(job, count, rank);
    zf_batch batch = divide(job, layout, records + own.first, own.count);
    batch.first_record = own.first;
    ZF_REQUIRE(batch.whole.tokens.count <= layout->step_tokens);
    int32_t *field[ZF_TOKEN_FIELDS];
    for (int i = 0; i < ZF_TOKEN_FIELDS; i++)
        field[i] = fields + i * layout->step_tokens;
    for (int64_t pass = 0; pass < batch.pass_count; pass++)
        write_fields(job, &batch, &batch.passes[pass], own.first, field);

    /* Each rank works out every rank's batch, which saves an exchange. */
    for (int other = 0; other < job->strategy.dp; other++) {
        zf_range theirs = records_of_rank(job, count, other);
        zf_batch seen = divide(job, layout, records + theirs.first, theirs.count);
        batch.micro_batch_count = zf_max(batch.micro_batch_count, seen.micro_batch_count);
        batch.pass_count = zf_max(batch.pass_count, seen.pass_count);
        batch.all_tokens += seen.whole.tokens.count;
        batch.all_targets += seen.whole.targets.count;
        zf_batch_free(&seen);
    }
    return batch;
}

void zf_batch_free(zf_batch *batch) {
    free(batch->records);
    free(batch->lengths);
    free(batch->places);
    free(batch->micro_batches);
    free(batch->passes);
    *batch = (zf_batch){0};
}
