#include "offload/residence.h"

#include "offload/state.h"

void *zf_device_weights(const zf_offload *offload, const zf_piece *piece) {
    return zf_numbers_at(offload, ZF_WEIGHTS, piece->start.parameters);
}

void *zf_own_weights(const zf_offload *offload, const zf_piece *piece) {
    return zf_element(zf_device_weights(offload, piece), offload->job->precision,
                      zf_own_columns(offload, piece).first * piece->length);
}

static int64_t bytes_of(const zf_offload *offload, const zf_piece *piece) {
    return piece->size.parameters * zf_dtype_bytes(offload->job->precision);
}

void zf_put_weights(zf_offload *offload, const zf_piece *piece, const void *values) {
    zf_link_put(offload->link, zf_device_weights(offload, piece), values, bytes_of(offload, piece));
    offload->device->drain(offload->device, ZF_COMPUTE_STREAM);
}

void zf_get_weights(zf_offload *offload, const zf_piece *piece, void *values) {
    zf_link_get(offload->link, values, zf_device_weights(offload, piece), bytes_of(offload, piece));
    offload->device->drain(offload->device, ZF_COMPUTE_STREAM);
}
