#include "optim/sparse_gradient.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { NOT_PACKED = -1 };

struct zf_sparse_gradient {
    const zf_sharding *sharding;
    zf_state_store *store;
    int64_t *packed; /* [units]: the cold columns that wait to be spread */
};

zf_sparse_gradient *zf_sparse_gradient_new(const zf_sharding *sharding, zf_state_store *store) {
    int64_t units = sharding->end - sharding->units;
    zf_sparse_gradient *self = ZF_NEW(zf_sparse_gradient, 1);
    *self = (zf_sparse_gradient){sharding, store, ZF_NEW(int64_t, units)};
    for (int64_t i = 0; i < units; i++)
        self->packed[i] = NOT_PACKED;
    return self;
}

void zf_sparse_gradient_free(zf_sparse_gradient *self) {
    if (self)
        free(self->packed);
    free(self);
}

void zf_note_tokens(zf_sparse_gradient *self, const zf_record *records, int64_t count) {
    bool *is_touched = self->sharding->memory->at[ZF_TOUCHED_TOKENS];
    if (!is_touched)
        return;
    memset(is_touched, 0, (size_t)self->sharding->layout->buffers[ZF_TOUCHED_TOKENS].bytes);
    for (const zf_record *record = records; record < records + count; record++)
        for (int64_t i = 0; i < record->length; i++)
            is_touched[record->ids[i]] = true;
}

static int32_t *list_in(const zf_piece_shard *slice, zf_buffer_id id) {
    return (int32_t *)slice->sharding->memory->at[id] + slice->piece->shard_start.columns;
}

zf_split_list zf_list_touched(zf_sparse_gradient *self, const zf_unit_shard *unit) {
    const zf_piece_shard *slice = unit->pieces;
    if (slice->piece->tensor != zf_sparse_table(self->sharding->layout) || slice->cold == 0)
        return (zf_split_list){0};
    const bool *is_touched = self->sharding->memory->at[ZF_TOUCHED_TOKENS];
    int64_t first_token = slice->piece->first_column + slice->columns.first, count = 0;
    int32_t *list = list_in(slice, ZF_HOST_TOUCHED_ORDER);
    for (int64_t position = 0; position < slice->columns.count; position++) {
        int32_t column = slice->host.own_order[position];
        if (position < slice->hot || is_touched[first_token + column])
            list[count++] = column;
    }
    if (count > 0)
        zf_upload(self->sharding->transfers, list_in(slice, ZF_TOUCHED_ORDER), list,
                  count * (int64_t)sizeof *list);
    self->packed[unit->index] = count - slice->hot;
    return (zf_split_list){list_in(slice, ZF_TOUCHED_ORDER), count - slice->hot};
}

typedef struct {
    const zf_piece_shard *slice;
    zf_cold_gradient staged;
    int64_t packed;
} spreading;

/* From the last column to the first, since none moves towards the start. */
static void spread(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)begin, (void)end, (void)scratch;
    const spreading *self = arguments;
    const zf_piece_shard *slice = self->slice;
    const int32_t *touched = list_in(slice, ZF_HOST_TOUCHED_ORDER) + slice->hot;
    uint8_t *bytes = self->staged.values;
    float *scales = self->staged.scales;
    for (int64_t to = slice->cold - 1, from = self->packed - 1; to > from; to--) {
        if (from < 0 || touched[from] != slice->host.own_order[slice->hot + to]) {
            scales[to] = 0;
            continue;
        }
        memcpy(bytes + to * slice->length, bytes + from * slice->length, (size_t)slice->length);
        scales[to] = scales[from--];
    }
}

void zf_spread_touched(zf_sparse_gradient *self, const zf_unit_shard *unit) {
    int64_t *packed = &self->packed[unit->index];
    if (*packed == NOT_PACKED)
        return;
    spreading task = {unit->pieces, zf_staged_gradient(self->store, unit->pieces), *packed};
    zf_state_store_submit_copies(self->store, (zf_work){spread, 1, 1}, &task, sizeof task);
    *packed = NOT_PACKED;
}
