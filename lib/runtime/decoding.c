#include "runtime/decoding.h"

#include <stdlib.h>

#include "base/memory.h"
#include "model/rope_table.h"

typedef struct {
    int64_t rows;          /* that it holds; 0 for a free slot */
    const int32_t *prompt; /* until its first step */
    int64_t length;        /* with the latest token */
    int32_t latest;
    int64_t logits_row;
} sequence;

struct zf_kv_cache {
    zf_executor *executor;
    const zf_executor_setup *setup;
    int64_t slots, seq_len;
    sequence *sequences; /* [slots] */
    int32_t *free_rows;  /* a stack */
    int64_t free_count;
    int64_t step_tokens; /* of the next step so far */

    /* The step under way: the prompts come first among its tokens. */
    int32_t *lengths; /* [slots]: the prompts' */
    int64_t prompts, tokens, outputs, cached_keys;
};

zf_kv_cache *zf_kv_cache_new(zf_executor *executor) {
    const zf_executor_setup *setup = zf_executor_setup_of(executor);
    int64_t slots = setup->job->global_batch, rows = setup->layout->cache_size.rows;
    ZF_REQUIRE(rows <= INT32_MAX);
    zf_kv_cache *cache = ZF_NEW(zf_kv_cache, 1);
    *cache = (zf_kv_cache){.executor = executor,
                           .setup = setup,
                           .slots = slots,
                           .seq_len = setup->job->seq_len,
                           .sequences = ZF_NEW(sequence, slots),
                           .free_rows = ZF_NEW(int32_t, rows),
                           .lengths = ZF_NEW(int32_t, slots)};
    while (cache->free_count < rows) {
        cache->free_rows[cache->free_count] = (int32_t)(rows - 1 - cache->free_count);
        cache->free_count++;
    }
    return cache;
}

void zf_kv_cache_free(zf_kv_cache *cache) {
    if (!cache)
        return;
    free(cache->sequences);
    free(cache->free_rows);
    free(cache->lengths);
    free(cache);
}

/* Slots and rows */

/* In ZF_CACHE_TABLES or its copy on the host. After the last slot's table come the slots of the
 * step's sequences that are not new. */
static int32_t *table_of(const zf_kv_cache *cache, zf_buffer_id id, int64_t slot) {
    return (int32_t *)cache->setup->memory->at[id] + slot * cache->seq_len;
}

static void upload_table(const zf_kv_cache *cache, int64_t slot, int64_t count) {
    zf_upload(cache->setup->transfers, table_of(cache, ZF_CACHE_TABLES, slot),
              table_of(cache, ZF_HOST_CACHE_TABLES, slot), count * (int64_t)sizeof(int32_t));
}

int64_t zf_kv_cache_admit(zf_kv_cache *cache, const int32_t *prompt, int64_t length,
                          int64_t most_tokens) {
    ZF_REQUIRE(0 < length && length <= most_tokens && most_tokens <= cache->seq_len);
    int64_t slot = 0;
    while (slot < cache->slots && cache->sequences[slot].rows > 0)
        slot++;
    if (slot == cache->slots || most_tokens > cache->free_count ||
        cache->step_tokens + length > cache->setup->layout->micro_batch.tokens)
        return -1;
    cache->sequences[slot] = (sequence){.rows = most_tokens, .prompt = prompt, .length = length};
    cache->step_tokens += length;
    int32_t *table = table_of(cache, ZF_HOST_CACHE_TABLES, slot);
    for (int64_t i = 0; i < most_tokens; i++)
        table[i] = cache->free_rows[--cache->free_count];
    upload_table(cache, slot, most_tokens);
    return slot;
}

void zf_kv_cache_extend(zf_kv_cache *cache, int64_t slot, int32_t id) {
    sequence *own = &cache->sequences[slot];
    ZF_REQUIRE(own->length < own->rows);
    own->latest = id;
    own->length++;
    cache->step_tokens++;
}

/* The rows go back in reverse, so that the next sequence gets them in their order. */
void zf_kv_cache_release(zf_kv_cache *cache, int64_t slot) {
    const int32_t *table = table_of(cache, ZF_HOST_CACHE_TABLES, slot);
    for (int64_t *rows = &cache->sequences[slot].rows; *rows > 0;)
        cache->free_rows[cache->free_count++] = table[--*rows];
}

/* A step */

static int32_t *field_of(const zf_kv_cache *cache, zf_buffer_id id, zf_token_field field) {
    return (int32_t *)cache->setup->memory->at[id] + field * cache->setup->layout->pass_tokens;
}

/* Lists a sequence's new tokens. The head reads the last of them. */
static void list_tokens(zf_kv_cache *cache, int64_t slot) {
    sequence *own = &cache->sequences[slot];
    const int32_t *table = table_of(cache, ZF_HOST_CACHE_TABLES, slot);
    int64_t rope_row =
        zf_first_rope_row(&cache->setup->job->model.shape, cache->seq_len, own->rows);
    for (int64_t i = own->prompt ? 0 : own->length - 1; i < own->length; i++, cache->tokens++) {
        field_of(cache, ZF_HOST_TOKENS, ZF_IDS)[cache->tokens] =
            own->prompt ? own->prompt[i] : own->latest;
        field_of(cache, ZF_HOST_TOKENS, ZF_POSITIONS)[cache->tokens] = (int32_t)i;
        field_of(cache, ZF_HOST_TOKENS, ZF_ROPE_ROWS)[cache->tokens] = (int32_t)(rope_row + i);
        field_of(cache, ZF_HOST_TOKENS, ZF_CACHE_ROWS)[cache->tokens] = table[i];
        field_of(cache, ZF_HOST_TOKENS, ZF_CACHE_SLOTS)[cache->tokens] = (int32_t)slot;
    }
    own->logits_row = cache->outputs++;
    field_of(cache, ZF_HOST_TOKENS, ZF_TARGET_ROWS)[own->logits_row] = (int32_t)cache->tokens - 1;
}

static void list_step(zf_kv_cache *cache) {
    cache->prompts = cache->tokens = cache->outputs = cache->cached_keys = cache->step_tokens = 0;
    for (int64_t slot = 0; slot < cache->slots; slot++) {
        if (!cache->sequences[slot].prompt)
            continue;
        cache->lengths[cache->prompts++] = (int32_t)cache->sequences[slot].length;
        list_tokens(cache, slot);
    }
    int32_t *old_slots = table_of(cache, ZF_HOST_CACHE_TABLES, cache->slots);
    for (int64_t slot = 0; slot < cache->slots; slot++) {
        sequence *own = &cache->sequences[slot];
        if (own->rows > 0 && !own->prompt) {
            *old_slots++ = (int32_t)slot;
            cache->cached_keys += own->length;
            list_tokens(cache, slot);
        }
        own->prompt = NULL;
    }
}

static void upload_step(const zf_kv_cache *cache) {
    static const zf_token_field FIELDS[] = {ZF_IDS,         ZF_POSITIONS,  ZF_ROPE_ROWS,
                                            ZF_CACHE_SLOTS, ZF_CACHE_ROWS, ZF_TARGET_ROWS};
    for (const zf_token_field *field = FIELDS; field < FIELDS + ZF_COUNT(FIELDS); field++)
        zf_upload(cache->setup->transfers, field_of(cache, ZF_TOKENS, *field),
                  field_of(cache, ZF_HOST_TOKENS, *field),
                  (*field == ZF_TARGET_ROWS ? cache->outputs : cache->tokens) *
                      (int64_t)sizeof(int32_t));
    upload_table(cache, cache->slots, cache->outputs - cache->prompts);
}

static void run_layer(const zf_kv_cache *cache, int64_t layer, void *entries) {
    zf_frame frame = zf_executor_enter(cache->executor, layer);
    frame.tokens = cache->tokens;
    frame.records = cache->prompts;
    frame.lengths = cache->lengths;
    frame.cache = (zf_cache_view){.entries = entries,
                                  .size = cache->setup->layout->cache_size,
                                  .token_slots = field_of(cache, ZF_TOKENS, ZF_CACHE_SLOTS),
                                  .rows = field_of(cache, ZF_TOKENS, ZF_CACHE_ROWS),
                                  .table = table_of(cache, ZF_CACHE_TABLES, 0),
                                  .slots = table_of(cache, ZF_CACHE_TABLES, cache->slots),
                                  .tokens = cache->outputs - cache->prompts,
                                  .keys = cache->cached_keys};
    zf_emit_forward(&frame);
    zf_run_experts(cache->executor, &frame);
}

static void run_head(const zf_kv_cache *cache) {
    const zf_layout *layout = cache->setup->layout;
    void *const *at = cache->setup->memory->at;
    zf_frame frame = zf_executor_enter(cache->executor, layout->graph.blocks);
    zf_frame_enter(&frame, frame.layer, layout->head_chunk, at[ZF_SCRATCH_MEMORY]);
    frame.tokens = cache->outputs;
    frame.target_rows = field_of(cache, ZF_TOKENS, ZF_TARGET_ROWS);
    zf_emit_forward(&frame);
    zf_download(cache->setup->transfers, at[ZF_HOST_NEXT_LOGITS], frame.workspace,
                frame.tokens * zf_logit_stride(frame.graph) * (int64_t)sizeof(float));
}

void zf_decode_step(zf_kv_cache *cache) {
    zf_transfers *transfers = cache->setup->transfers;
    list_step(cache);
    upload_step(cache);
    const zf_layout *layout = cache->setup->layout;
    char *entries = cache->setup->memory->at[ZF_KV_CACHE];
    for (int64_t layer = -1; layer < layout->graph.blocks; layer++) {
        run_layer(cache, layer, entries);
        entries += zf_cache_bytes(&layout->graph, layer, layout->cache_size);
    }
    run_head(cache);
    transfers->device->drain(transfers->device, ZF_COMPUTE_STREAM);
    zf_stalls_collect(&transfers->stalls, (double[ZF_STALL_CAUSES]){0}); /* or they pile up */
}

float *zf_next_logits(const zf_kv_cache *cache, int64_t slot) {
    return (float *)cache->setup->memory->at[ZF_HOST_NEXT_LOGITS] +
           cache->sequences[slot].logits_row * zf_logit_stride(&cache->setup->layout->graph);
}
