#include "optim/sparse_gradient.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

struct zf_sparse_gradient {
    const zf_sharding *sharding;
    zf_state_store *store;
    const zf_router *router;
    bool *is_packed; /* [units]: it waits to be spread */
    int64_t *packed; /* [pieces]: the cold columns that were sent */
};

zf_sparse_gradient *zf_sparse_gradient_new(const zf_sharding *sharding, zf_state_store *store,
                                           const zf_router *router) {
    const zf_partition *partition = &sharding->layout->partition;
    zf_sparse_gradient *self = ZF_NEW(zf_sparse_gradient, 1);
    *self = (zf_sparse_gradient){sharding, store, router, ZF_NEW(bool, partition->unit_count),
                                 ZF_NEW(int64_t, partition->piece_count)};
    return self;
}

void zf_sparse_gradient_free(zf_sparse_gradient *self) {
    if (!self)
        return;
    free(self->is_packed);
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

static int32_t *host_list(const zf_piece_shard *own) {
    return (int32_t *)own->sharding->memory->at[ZF_HOST_TOUCHED_ORDER] +
           own->piece->shard_start.columns;
}

/* `position` is in this rank's order. */
static bool is_touched(const zf_sparse_gradient *self, const zf_piece_shard *own,
                       int64_t position) {
    const zf_param *tensor = own->piece->tensor;
    const bool *tokens = self->sharding->memory->at[ZF_TOUCHED_TOKENS];
    int64_t column = own->piece->first_column + own->columns.first + own->host.own_order[position];
    if (tensor->experts.count == 0)
        return tokens[column];
    return zf_is_chosen(self->router, tensor->layer,
                        tensor->experts.first + column / zf_inputs_of(tensor));
}

/* Returns how many of the listed columns are cold. */
static int64_t list_piece(const zf_sparse_gradient *self, const zf_piece_shard *own) {
    int32_t *list = host_list(own);
    int64_t end = own->columns.count;
    memcpy(list, own->host.own_order, (size_t)end * sizeof *list);
    for (int64_t position = own->hot; position < end; position++) {
        if (is_touched(self, own, position))
            continue;
        while (--end > position && !is_touched(self, own, end))
            continue;
        list[position] = list[end];
    }
    return end - own->hot;
}

static bool may_have_zeros(const zf_sparse_gradient *self, const zf_unit_shard *unit) {
    const zf_param *first = unit->whole->pieces->tensor;
    if (unit->cold_elements == 0 || !zf_has_sparse_gradient(self->sharding->layout, unit->whole))
        return false;
    for (int64_t i = 0; i < first->experts.count; i++)
        if (!zf_is_chosen(self->router, first->layer, first->experts.first + i))
            return true;
    return first->experts.count == 0;
}

zf_split_list zf_list_touched(zf_sparse_gradient *self, const zf_unit_shard *unit) {
    self->is_packed[unit->index] = may_have_zeros(self, unit);
    if (!self->is_packed[unit->index])
        return (zf_split_list){0};
    int32_t *lists = self->sharding->memory->at[ZF_TOUCHED_ORDER];
    int64_t *packed = self->packed + (unit->pieces - self->sharding->pieces);
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++) {
        int64_t cold = packed[own - unit->pieces] = list_piece(self, own);
        if (own->hot + cold > 0)
            zf_upload(self->sharding->transfers, lists + (host_list(own) - host_list(unit->pieces)),
                      host_list(own), (own->hot + cold) * (int64_t)sizeof *lists);
    }
    return (zf_split_list){lists, packed};
}

typedef struct {
    const zf_piece_shard *own;
    zf_cold_gradient staged;
    int64_t packed;
} spreading;

/* Bytes with a scale of 0 stand for zeros. */
static void clear_column(zf_cold_gradient staged, int64_t column, int64_t bytes) {
    if (staged.scales)
        staged.scales[column] = 0;
    else
        memset((char *)staged.values + column * bytes, 0, (size_t)bytes);
}

/* The gaps were filled in their order, from the last column back. */
static void spread(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)begin, (void)end, (void)scratch;
    const spreading *self = arguments;
    const zf_piece_shard *own = self->own;
    const int32_t *sent = host_list(own) + own->hot, *order = own->host.own_order + own->hot;
    int64_t bytes = own->length * own->sharding->layout->staged_bytes;
    char *values = self->staged.values;
    for (int64_t to = own->cold - 1, gap = 0; to >= self->packed; to--) {
        while (gap < self->packed && sent[gap] == order[gap])
            gap++;
        if (gap == self->packed || sent[gap] != order[to]) {
            clear_column(self->staged, to, bytes);
            continue;
        }
        memcpy(values + to * bytes, values + gap * bytes, (size_t)bytes);
        if (self->staged.scales)
            self->staged.scales[to] = self->staged.scales[gap];
        clear_column(self->staged, gap++, bytes);
    }
}

void zf_spread_touched(zf_sparse_gradient *self, const zf_unit_shard *unit) {
    for (const zf_piece_shard *own = unit->pieces; self->is_packed[unit->index] && own < unit->end;
         own++) {
        spreading task = {own, zf_staged_gradient(self->store, own),
                          self->packed[own - self->sharding->pieces]};
        zf_state_store_submit_copies(self->store, (zf_work){spread, 1, 1}, &task, sizeof task);
    }
    self->is_packed[unit->index] = false;
}
