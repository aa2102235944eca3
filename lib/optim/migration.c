/* A rank packs its own slots, as [pieces][planes on the device][swaps][length]. Its host then
 * swaps each with the ranks that have the two columns. Offloaded moments are swapped where they
 * are. */
#include "optim/migration.h"

#include <stdlib.h>

#include "base/memory.h"
#include "optim/device_adam.h"

/* Swaps are listed by ascending slot, so this rank's are a run of the list. */
static zf_range own_swaps(const zf_piece_shard *own) {
    zf_range found = {0};
    for (int64_t i = 0; i < own->swaps.count; i++) {
        int64_t slot = own->swaps.slots[i] - own->slots.first;
        found.first += slot < 0;
        found.count += slot >= 0 && slot < own->slots.count;
    }
    return found;
}

static int64_t packed_bytes(const zf_unit_shard *unit) {
    int64_t count = 0;
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++)
        count += own_swaps(own).count * own->length;
    return count * zf_slot_words(unit->sharding->layout) * (int64_t)sizeof(float);
}

static void *packed_on_host(const zf_unit_shard *unit) {
    return zf_floats_at(unit->sharding, ZF_MIGRATING_STATE, unit->migrating_start);
}

static void upload_slots(const zf_unit_shard *unit) {
    zf_upload_indices(unit->sharding, ZF_MIGRATING_SLOTS, ZF_HOST_MIGRATING_SLOTS,
                      (zf_range){unit->whole->start.hot_columns, unit->whole->size.hot_columns});
}

static void move_state(const zf_unit_shard *unit, void *packed, bool packs) {
    const int32_t *all_slots = unit->sharding->memory->at[ZF_MIGRATING_SLOTS];
    unit->sharding->transfers->traffic.reselection_bytes += packed_bytes(unit);
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++) {
        zf_range moved = own_swaps(own);
        for (zf_plane plane = 0; plane < unit->sharding->layout->device_planes; plane++) {
            /* The list counts all ranks' slots: a stride of 0 folds them onto this rank's. */
            zf_columns slots = {zf_hot_plane(own, plane),
                                .index = all_slots + own->piece->start.hot_columns + moved.first,
                                .shards = {own->piece->shard.hot_columns, 0}};
            zf_columns dense = {.address = packed};
            zf_dtype type = zf_hot_plane_type(unit->sharding->layout, plane);
            zf_move_columns(own, type, moved.count, packs ? dense : slots, packs ? slots : dense);
            packed = zf_element(packed, type, moved.count * own->length);
        }
    }
}

void zf_migrate_out(const zf_unit_shard *unit) {
    int64_t bytes = packed_bytes(unit);
    if (bytes == 0)
        return;
    upload_slots(unit);
    move_state(unit, zf_bounce_acquire(unit->sharding->transfers), true);
    zf_bounce_download(unit->sharding->transfers, packed_on_host(unit), bytes, unit->downloaded);
}

/* One plane of one piece. */
typedef struct {
    zf_state_store *store;
    const zf_piece_shard *own;
    zf_plane plane;
    bool were_empty, is_packed;
    int64_t first_own_swap;
    void *hot; /* [own swaps][length] if it is packed, or else [own slots][length] */
    zf_dtype type;
} plane_swaps;

/* A column's state goes from the rank that has it to the one that needs it, if this is either. */
static void relay(const plane_swaps *self, int64_t from, int64_t to, float *values) {
    const zf_sharding *sharding = self->own->sharding;
    int64_t bytes = self->own->length * (int64_t)sizeof *values;
    if (from == to || (sharding->index != from && sharding->index != to))
        return;
    if (sharding->index == from)
        zf_group_send(sharding->group, (int)to, values, bytes);
    else
        zf_group_receive(sharding->group, (int)from, values, bytes);
    sharding->transfers->traffic.collective_bytes += bytes;
}

static void swap_state(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const plane_swaps *self = arguments;
    const zf_piece_shard *own = self->own;
    int64_t rank = own->sharding->index;
    int64_t columns = own->piece->shard.columns, slots = own->piece->shard.hot_columns;
    float *values = ZF_NEW(float, own->length);
    for (int64_t swap = begin; swap < end; swap++) {
        int64_t slot = own->swaps.slots[swap], slot_rank = slot / slots;
        int64_t leaving = own->host.order[slot];
        int64_t arriving = own->host.order[own->swaps.partners[swap]];
        int64_t row = self->is_packed ? swap - self->first_own_swap : slot % slots;
        void *hot = slot_rank == rank ? zf_element(self->hot, self->type, row * own->length) : NULL;
        if (hot && !self->were_empty)
            zf_to_floats(values, hot, self->type, own->length);
        if (!self->were_empty)
            relay(self, slot_rank, leaving / columns, values);
        if (!self->were_empty && leaving / columns == rank)
            zf_copy_rows(self->store, ZF_WRITE, own, self->plane, (zf_range){leaving % columns, 1},
                         values);
        if (arriving / columns == rank)
            zf_copy_rows(self->store, ZF_READ, own, self->plane, (zf_range){arriving % columns, 1},
                         values);
        relay(self, arriving / columns, slot_rank, values);
        if (hot)
            zf_from_floats(hot, self->type, values, own->length);
    }
    free(values);
}

/* All ranks go through the swaps in one order, so none waits for another that waits for it. */
static void swap_with_peers(plane_swaps self) {
    zf_transfers *transfers = self.own->sharding->transfers;
    zf_stalls_start(&transfers->stalls);
    transfers->device->drain(transfers->device, ZF_COLLECTIVE_STREAM);
    swap_state(&self, 0, self.own->swaps.count, NULL);
    zf_stalls_blame(&transfers->stalls, self.own->sharding->layout->drive_bytes > 0
                                            ? ZF_STALL_SWAPPING
                                            : ZF_STALL_COLLECTIVES);
}

void zf_migrate_on_host(zf_state_store *store, const zf_unit_shard *unit, bool were_empty) {
    void *packed = packed_on_host(unit);
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++) {
        zf_range moved = own_swaps(own);
        for (zf_plane plane = 0; own->swaps.count > 0 && plane < ZF_PLANES; plane++) {
            bool is_packed = plane < unit->sharding->layout->device_planes;
            plane_swaps one = {.store = store,
                               .own = own,
                               .plane = plane,
                               .were_empty = were_empty,
                               .is_packed = is_packed,
                               .first_own_swap = moved.first,
                               .hot = is_packed ? packed : zf_hot_plane(own, plane),
                               .type = zf_hot_plane_type(unit->sharding->layout, plane)};
            if (unit->sharding->count > 1)
                swap_with_peers(one);
            else
                zf_state_store_submit_copies(
                    store, (zf_work){swap_state, own->swaps.count, zf_grain(own->length)}, &one,
                    sizeof one);
            packed = zf_element(packed, one.type, is_packed ? moved.count * own->length : 0);
        }
    }
}

bool zf_migrate_in(const zf_unit_shard *unit, bool were_empty) {
    zf_transfers *transfers = unit->sharding->transfers;
    int64_t bytes = packed_bytes(unit), count = 0;
    if (were_empty) /* so zf_migrate_out has not done this */
        upload_slots(unit);
    if (bytes > 0) {
        void *packed = zf_bounce_upload(transfers, packed_on_host(unit), bytes, NULL);
        move_state(unit, packed, false);
        zf_bounce_release(transfers);
    }
    for (zf_piece_shard *own = unit->pieces; own < unit->end; own++) {
        zf_apply_swaps(zf_selection_of(own), &own->swaps);
        count += own->swaps.count;
        own->swaps.count = 0;
    }
    if (count > 0)
        zf_adopt_order(unit);
    return count > 0;
}
