#include "runtime/host_weights.h"

#include <stdlib.h>

#include "base/memory.h"
#include "layout/host_state.h"

typedef struct {
    void *committed, *latest;
} unit_weights;

typedef struct {
    void *memory;
    bool is_taken;
    zf_event *uploaded; /* follows the last upload from it */
} spare_buffer;

struct zf_host_weights {
    const zf_sharding *sharding;
    unit_weights *units;
    spare_buffer *spares; /* [cohorts]; NULL if the layout has none */
};

zf_host_weights *zf_host_weights_new(const zf_sharding *sharding) {
    const zf_layout *layout = sharding->layout;
    zf_device *device = sharding->device;
    zf_host_weights *self = ZF_NEW(zf_host_weights, 1);
    *self =
        (zf_host_weights){sharding, .units = ZF_NEW(unit_weights, sharding->end - sharding->units)};
    int64_t start = 0;
    for (const zf_unit_shard *unit = sharding->units; layout->keeps_weights && unit < sharding->end;
         unit++) {
        void *kept = zf_elements_at(sharding, ZF_MASTER, start);
        self->units[unit->index] = (unit_weights){kept, kept};
        start += zf_weights_room(layout, unit->whole);
    }
    if (!layout->has_spares)
        return self;
    self->spares = ZF_NEW(spare_buffer, zf_cohort_count(layout));
    for (int64_t i = 0, first = 0; i < zf_cohort_count(layout); i++) {
        self->spares[i] = (spare_buffer){zf_elements_at(sharding, ZF_SPARE_WEIGHTS, first),
                                         .uploaded = device->new_event(device)};
        first += zf_spare_room(layout, i);
        device->record(device, ZF_UPLOAD_STREAM, self->spares[i].uploaded);
    }
    return self;
}

void zf_host_weights_free(zf_host_weights *self) {
    if (!self)
        return;
    free(self->units);
    free(self->spares);
    free(self);
}

void *zf_committed_weights(const zf_host_weights *self, const zf_unit_shard *unit) {
    return self->units[unit->index].committed;
}

void *zf_latest_weights(const zf_host_weights *self, const zf_unit_shard *unit) {
    return self->units[unit->index].latest;
}

/* NULL if the unit is updated in place. */
static spare_buffer *spare_of(const zf_host_weights *self, const zf_unit_shard *unit) {
    const zf_layout *layout = self->sharding->layout;
    if (!zf_needs_spare(layout, unit->whole))
        return NULL;
    return &self->spares[zf_cohort_of(layout, unit->index)];
}

bool zf_can_renew_weights(const zf_host_weights *self, const zf_unit_shard *unit) {
    const spare_buffer *spare = spare_of(self, unit);
    zf_device *device = self->sharding->device;
    return !spare || (!spare->is_taken && device->has_happened(device, spare->uploaded));
}

void zf_renew_weights(zf_host_weights *self, const zf_unit_shard *unit) {
    spare_buffer *spare = spare_of(self, unit);
    if (!spare)
        return;
    ZF_REQUIRE(!spare->is_taken);
    self->sharding->device->await(self->sharding->device, spare->uploaded);
    self->units[unit->index].latest = spare->memory;
    spare->is_taken = true;
}

void zf_commit_host_weights(zf_host_weights *self, const zf_unit_shard *unit) {
    spare_buffer *spare = spare_of(self, unit);
    unit_weights *own = &self->units[unit->index];
    if (!spare)
        return;
    if (self->sharding->layout->keeps_weights) {
        spare->memory = own->committed;
        own->committed = own->latest;
    }
    spare->is_taken = false;
    self->sharding->device->record(self->sharding->device, ZF_UPLOAD_STREAM, spare->uploaded);
}
