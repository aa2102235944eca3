#include "generate/generator.h"

#include <stdlib.h>

#include "base/random.h"
#include "runtime/decoding.h"

/* A prompt that is being answered. */
typedef struct {
    zf_record prompt;
    zf_answer *answer;
    int64_t slot, most_tokens; /* of the answer */
    zf_random random;
    int32_t chosen;
} sequence;

struct zf_generator {
    zf_session *session;
    zf_sampling sampling;
    zf_token_chooser *choose;
    zf_kv_cache *cache;
    zf_answer *answers; /* [prompts] */
    int64_t prompts, begun;
    sequence *batch;
    int64_t batch_count;
};

zf_generator *zf_generator_new(zf_session *session, zf_sampling sampling) {
    int64_t prompts = zf_dataset_records(session->records);
    zf_generator *self = ZF_NEW(zf_generator, 1);
    *self = (zf_generator){.session = session,
                           .sampling = sampling,
                           .choose = ZF_SIMD_FOR(zf_best_isa(), zf_choose_token),
                           .cache = zf_kv_cache_new(session->engine->executor),
                           .answers = ZF_NEW(zf_answer, prompts),
                           .prompts = prompts,
                           .batch = ZF_NEW(sequence, session->job->global_batch)};
    for (int64_t i = 0; i < prompts; i++)
        self->answers[i].is_finished = zf_dataset_record(session->records, i).length == 0;
    return self;
}

void zf_generator_free(zf_generator *self) {
    if (!self)
        return;
    for (int64_t i = 0; i < self->prompts; i++)
        free(self->answers[i].ids.items);
    zf_kv_cache_free(self->cache);
    free(self->answers);
    free(self->batch);
    free(self);
}

const zf_answer *zf_generator_answer(const zf_generator *self, int64_t prompt) {
    return &self->answers[prompt];
}

static void refill(zf_generator *self) {
    for (; self->begun < self->prompts; self->begun++) {
        zf_record prompt = zf_dataset_record(self->session->records, self->begun);
        if (prompt.length == 0)
            continue;
        int64_t length = zf_session_length(self->session, prompt);
        int64_t slot = zf_kv_cache_admit(self->cache, prompt.ids, prompt.length, length);
        if (slot < 0)
            return;
        self->batch[self->batch_count++] =
            (sequence){prompt,
                       &self->answers[self->begun],
                       slot,
                       length - prompt.length,
                       zf_random_start(self->session->job->seed, (uint64_t)self->begun),
                       0};
    }
}

static int32_t id_at(const sequence *own, int64_t position) {
    return position < own->prompt.length ? own->prompt.ids[position]
                                         : own->answer->ids.items[position - own->prompt.length];
}

/* All are read before any is written, so that a token which recurs is penalised only once. */
static void penalise(const sequence *own, float penalty, float *logits) {
    int64_t count = own->prompt.length + own->answer->ids.count;
    float *before = ZF_NEW(float, count);
    for (int64_t i = 0; i < count; i++)
        before[i] = logits[id_at(own, i)];
    for (int64_t i = 0; i < count; i++)
        logits[id_at(own, i)] = before[i] < 0 ? before[i] * penalty : before[i] / penalty;
    free(before);
}

static void choose_tokens(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_generator *self = *(const zf_generator *const *)arguments;
    for (sequence *own = self->batch + begin; own < self->batch + end; own++) {
        const zf_shape *shape = self->session->engine->shape;
        float *logits = zf_next_logits(self->cache, own->slot);
        ZF_SIMD_FOR(zf_best_isa(), zf_soft_cap)(logits, shape->vocab, (float)shape->logit_cap);
        if (self->sampling.repetition_penalty != 1)
            penalise(own, (float)self->sampling.repetition_penalty, logits);
        double chance = (double)(zf_random_next(&own->random) >> 11) * 0x1p-53;
        own->chosen = self->choose(&self->sampling, logits, shape->vocab, chance);
    }
}

static bool is_stop(const zf_generator *self, int32_t id) {
    ZF_FOR_EACH_ITEM (stop, zf_dataset_stop_ids(self->session->records))
        if (json_integer_value(stop) == id)
            return true;
    return false;
}

/* Says whether the sequence goes on. */
static bool take_token(zf_generator *self, const sequence *own) {
    zf_answer *answer = own->answer;
    zf_ids_add(&answer->ids, own->chosen);
    answer->has_stopped = is_stop(self, own->chosen);
    answer->is_finished = answer->has_stopped || answer->ids.count == own->most_tokens;
    if (answer->is_finished)
        zf_kv_cache_release(self->cache, own->slot);
    else
        zf_kv_cache_extend(self->cache, own->slot, own->chosen);
    return !answer->is_finished;
}

bool zf_generator_step(zf_generator *self, zf_error *error) {
    zf_engine *engine = self->session->engine;
    refill(self);
    ZF_REQUIRE(self->batch_count > 0);
    zf_decode_step(self->cache);
    if (!zf_engine_check(engine, error))
        return false;
    zf_pool_submit(engine->pool, ZF_HOST_LANE, (zf_work){choose_tokens, self->batch_count, 1},
                   &self, sizeof(zf_generator *));
    zf_pool_await(engine->pool, zf_pool_ticket(engine->pool, ZF_HOST_LANE));

    int64_t count = self->batch_count;
    self->batch_count = 0;
    for (int64_t i = 0; i < count; i++) {
        if (self->batch[i].chosen < 0)
            return zf_refuse_logits(self->session, error);
        if (take_token(self, &self->batch[i]))
            self->batch[self->batch_count++] = self->batch[i];
    }
    return true;
}
