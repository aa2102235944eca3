#include "train/batch.h"

#include "base/integers.h"

static zf_batch batch_of(const zf_record *records, int64_t count) {
    zf_batch batch = {.records = records, .record_count = count};
    for (int64_t i = 0; i < count; i++)
        batch.tokens += records[i].length;
    return batch;
}

bool zf_batch_next(const zf_batch *whole, int64_t most, zf_batch *part) {
    int64_t done = part->records ? part->records + part->record_count - whole->records : 0;
    int64_t first_token = part->first_token + part->tokens;
    *part = batch_of(whole->records + done, zf_min(most, whole->record_count - done));
    part->first_token = first_token;
    return part->record_count > 0;
}

static int32_t *host_field(const zf_engine *engine, zf_token_field field) {
    return (int32_t *)engine->memory.at[ZF_HOST_TOKENS] + field * engine->layout.step_tokens;
}

int32_t *zf_tokens_at(const zf_engine *engine, zf_token_field field, int64_t row) {
    return (int32_t *)engine->memory.at[ZF_TOKENS] + field * engine->layout.pass_tokens + row;
}

int64_t zf_pooled_token(const zf_engine *engine, const zf_record *record) {
    int64_t token = record->length - 1;
    while (token > 0 && record->ids[token] == engine->job->model.padding_id)
        token--;
    return token;
}

static void write_targets(const zf_engine *engine, const zf_record *record, int32_t *targets) {
    bool classifies = engine->shape->head == ZF_CLASSIFIER_HEAD;
    for (int64_t i = 0; i < record->length; i++)
        targets[i] = classifies || i + 1 == record->length ? ZF_NO_LABEL : record->labels[i + 1];
    if (classifies)
        targets[zf_pooled_token(engine, record)] = record->class_index;
}

static void pack(zf_engine *engine, const zf_batch *step) {
    ZF_REQUIRE(step->tokens <= engine->layout.step_tokens);
    int32_t *ids = host_field(engine, ZF_IDS), *targets = host_field(engine, ZF_TARGETS);
    int32_t *positions = host_field(engine, ZF_POSITIONS);
    int64_t token = 0;
    for (int64_t r = 0; r < step->record_count; r++) {
        const zf_record *record = &step->records[r];
        write_targets(engine, record, targets + token);
        for (int32_t i = 0; i < record->length; i++, token++) {
            ids[token] = record->ids[i];
            positions[token] = i;
        }
    }
}

static int64_t count_targets(const zf_engine *engine, const zf_record *record) {
    if (engine->shape->head == ZF_CLASSIFIER_HEAD)
        return 1;
    int64_t targets = 0;
    for (int64_t i = 1; i < record->length; i++)
        targets += record->labels[i] != ZF_NO_LABEL;
    return targets;
}

/* A short batch is shared out in the proportions of a full one. */
static zf_batch share_of(const zf_job *job, const zf_record *records, int64_t count, int rank) {
    zf_batch_share full = zf_job_share(job, rank);
    int64_t first = zf_divide_up(full.first * count, job->global_batch);
    int64_t end = zf_divide_up((full.first + full.count) * count, job->global_batch);
    return batch_of(records + first, end - first);
}

int64_t zf_records_per_pass(const zf_engine *engine) {
    return engine->job->strategy.micro_batch * engine->layout.micro_batches_per_pass;
}

zf_step zf_step_pack(zf_engine *engine, const zf_record *records, int64_t count) {
    zf_step step = {.own = share_of(engine->job, records, count, zf_group_rank(engine->group))};
    for (int rank = 0; rank < zf_group_ranks(engine->group); rank++) {
        zf_batch share = share_of(engine->job, records, count, rank);
        step.passes =
            zf_max(step.passes, zf_divide_up(share.record_count, zf_records_per_pass(engine)));
        step.tokens += share.tokens;
    }
    for (int64_t r = 0; r < count; r++)
        step.targets += count_targets(engine, &records[r]);
    pack(engine, &step.own);
    return step;
}

void zf_batch_upload(zf_engine *engine, const zf_batch *pass) {
    for (zf_token_field field = 0; field < ZF_TOKEN_FIELDS; field++)
        zf_upload(&engine->transfers, zf_tokens_at(engine, field, 0),
                  host_field(engine, field) + pass->first_token,
                  pass->tokens * (int64_t)sizeof(int32_t));
}
