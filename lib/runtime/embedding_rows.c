#include "runtime/embedding_rows.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { UNUSED = -1, WANTED = -2 }; /* in ZF_ROW_OF_TOKEN, where a token has no row yet */

/* It has no more rows than tokens, so on the host each array's part starts where its tokens do. */
typedef struct {
    zf_range tokens;
    int64_t cold_rows, hot_rows;
} pass_table;

struct zf_embedding_rows {
    const zf_sharding *sharding;
    const zf_host_weights *host;
    const zf_piece_shard *slices, *end;
    pass_table *passes;
};

zf_embedding_rows *zf_embedding_rows_new(const zf_sharding *sharding, const zf_host_weights *host) {
    zf_embedding_rows *self = ZF_NEW(zf_embedding_rows, 1);
    *self = (zf_embedding_rows){sharding, host, sharding->pieces, sharding->pieces, NULL};
    while (self->end < sharding->end[-1].end && zf_is_looked_up(sharding->layout, self->end->piece))
        self->end++;
    return self;
}

void zf_embedding_rows_free(zf_embedding_rows *self) {
    if (self)
        free(self->passes);
    free(self);
}

static int32_t *indices(const zf_embedding_rows *self, zf_buffer_id id, int64_t first) {
    return (int32_t *)self->sharding->memory->at[id] + first;
}

static void *host_row(const zf_embedding_rows *self, int64_t row) {
    return zf_elements_at(self->sharding, ZF_HOST_ROWS, row * self->slices->length);
}

static void copy_cold_rows(const zf_embedding_rows *self, const zf_piece_shard *slice,
                           pass_table *table) {
    zf_dtype type = self->sharding->type;
    const void *weights = zf_committed_weights(self->host, slice->unit);
    int32_t *row_of = indices(self, ZF_ROW_OF_TOKEN, slice->piece->first_column);
    for (int64_t position = slice->hot; position < slice->columns.count; position++) {
        int32_t column = slice->host.order[position];
        if (row_of[column] != WANTED)
            continue;
        memcpy(host_row(self, table->tokens.first + table->cold_rows),
               zf_element(weights, type, column * slice->length),
               (size_t)(slice->length * zf_dtype_bytes(type)));
        row_of[column] = (int32_t)table->cold_rows++;
    }
}

/* The table is the first tensor, so its slices' slots are the first rows of ZF_HOT_MASTER. */
static void list_hot_rows(const zf_embedding_rows *self, const zf_piece_shard *slice,
                          pass_table *table) {
    int32_t *row_of = indices(self, ZF_ROW_OF_TOKEN, slice->piece->first_column);
    int32_t *slots = indices(self, ZF_HOST_ROW_SLOTS, table->tokens.first);
    for (int64_t slot = 0; slot < slice->hot; slot++) {
        int32_t column = slice->host.order[slot];
        if (row_of[column] != WANTED)
            continue;
        row_of[column] = (int32_t)(table->cold_rows + table->hot_rows);
        slots[table->hot_rows++] = (int32_t)(slice->piece->start.hot_columns + slot);
    }
}

static pass_table look_up(const zf_embedding_rows *self, zf_range tokens) {
    const zf_layout *layout = self->sharding->layout;
    const int32_t *ids = indices(self, ZF_HOST_TOKENS, ZF_IDS * layout->step_tokens + tokens.first);
    int32_t *row_of = indices(self, ZF_ROW_OF_TOKEN, 0);
    for (int64_t id = 0; id < zf_sparse_table(layout)->columns; id++)
        row_of[id] = UNUSED;
    for (int64_t i = 0; i < tokens.count; i++)
        row_of[ids[i]] = WANTED;

    pass_table table = {.tokens = tokens};
    for (const zf_piece_shard *slice = self->slices; slice < self->end; slice++)
        copy_cold_rows(self, slice, &table);
    for (const zf_piece_shard *slice = self->slices; slice < self->end; slice++)
        list_hot_rows(self, slice, &table);
    int32_t *numbers = indices(self, ZF_HOST_ROW_NUMBERS, tokens.first);
    for (int64_t i = 0; i < tokens.count; i++)
        numbers[i] = row_of[ids[i]];
    return table;
}

void zf_look_up_rows(zf_embedding_rows *self, const zf_batch *batch) {
    free(self->passes);
    self->passes = ZF_NEW(pass_table, batch->pass_count);
    for (int64_t pass = 0; pass < batch->pass_count; pass++)
        self->passes[pass] = look_up(self, batch->passes[pass].tokens);
}

void zf_upload_rows(const zf_embedding_rows *self, int64_t pass) {
    const zf_sharding *sharding = self->sharding;
    pass_table table = self->passes[pass];
    int64_t first = table.tokens.first, length = self->slices->length, word = sizeof(int32_t);
    zf_upload(sharding->transfers, indices(self, ZF_ROW_NUMBERS, 0),
              indices(self, ZF_HOST_ROW_NUMBERS, first), table.tokens.count * word);
    zf_upload(sharding->transfers, sharding->memory->at[ZF_RESIDUAL_GRADIENT],
              host_row(self, first), table.cold_rows * length * zf_dtype_bytes(sharding->type));
    if (table.hot_rows == 0)
        return;
    zf_upload(sharding->transfers, indices(self, ZF_ROW_SLOTS, 0),
              indices(self, ZF_HOST_ROW_SLOTS, first), table.hot_rows * word);
    ZF_LAUNCH(sharding->device, round_columns, .type = sharding->type, .columns = table.hot_rows,
              .length = length, .from = sharding->memory->at[ZF_HOT_MASTER],
              .from_index = indices(self, ZF_ROW_SLOTS, 0),
              .to = zf_elements_at(sharding, ZF_RESIDUAL_GRADIENT, table.cold_rows * length));
}
