/* The master weights and moments of this rank's columns, which are in memory or on a drive. */
#include <string.h>

#include "optim/state.h"

enum { LONGEST_RUN = 256 };

static float *host_plane(const zf_offload *offload, const zf_piece *piece, int plane) {
    if (plane == ZF_MASTER_PLANE)
        return zf_floats_at(offload, ZF_MASTER, piece->shard_start.parameters);
    return zf_floats_at(offload, ZF_MOMENTS,
                        (plane - 1) * offload->layout->partition.shard.parameters +
                            piece->shard_start.parameters);
}

void zf_read_rows(const zf_offload *offload, const zf_piece *piece, int plane, zf_range rows,
                  float *to) {
    if (offload->drive)
        zf_drive_read(offload->drive, piece, plane, rows, to);
    else
        memcpy(to, host_plane(offload, piece, plane) + rows.first * piece->length,
               (size_t)(rows.count * piece->length) * sizeof *to);
}

void zf_write_rows(const zf_offload *offload, const zf_piece *piece, int plane, zf_range rows,
                   const float *from) {
    if (offload->drive)
        zf_drive_write(offload->drive, piece, plane, rows, from);
    else
        memcpy(host_plane(offload, piece, plane) + rows.first * piece->length, from,
               (size_t)(rows.count * piece->length) * sizeof *from);
}

/* A pass whose planes hold only some of its columns. */
typedef struct {
    zf_host_adam_op pass;
    zf_range rows;
    zf_host_adam_kernel *kernel;
} partial_pass;

static bool is_at_hand(const partial_pass *self, int64_t slot) {
    int64_t row = self->pass.column_of[slot] - self->rows.first;
    return row >= 0 && row < self->rows.count;
}

/* Those slots are a whole pass of their own, over a piece that is just the rows at hand. */
static void update_run(const partial_pass *self, zf_range slots, float *scratch) {
    int32_t row_of[LONGEST_RUN];
    zf_host_adam_op pass = self->pass;
    for (int64_t i = 0; i < slots.count; i++)
        row_of[i] = pass.column_of[slots.first + i] - (int32_t)self->rows.first;
    pass.column_of = row_of;
    pass.columns = slots.count;
    pass.staging = zf_element(pass.staging, pass.type, slots.first * pass.length);
    if (pass.accumulator)
        pass.accumulator += slots.first * pass.length;
    if (pass.squared_norms)
        pass.squared_norms += self->rows.first;
    self->kernel(&pass).run(&pass, 0, slots.count, scratch);
}

/* Slots follow the columns' order except where columns have changed sides, so runs are long. */
static void update_at_hand(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    for (int64_t first = begin, stop; first < end; first = stop) {
        for (stop = first; stop < end && stop - first < LONGEST_RUN && is_at_hand(arguments, stop);)
            stop++;
        if (stop > first)
            update_run(arguments, (zf_range){first, stop - first}, scratch);
        else
            stop++;
    }
}

static zf_host_adam_op with_planes(zf_host_adam_op pass, float *const planes[ZF_PLANES]) {
    pass.master = planes[ZF_MASTER_PLANE];
    pass.first_moments = planes[ZF_FIRST_MOMENTS_PLANE];
    pass.second_moments = planes[ZF_SECOND_MOMENTS_PLANE];
    return pass;
}

static void submit_in_stripes(zf_offload *offload, const zf_piece *piece, zf_host_adam_op pass) {
    zf_work work = {update_at_hand, pass.columns, offload->host_work(&pass).grain};
    zf_stripe_view at = {.reads_first_plane = pass.task.only_rounds};
    while (zf_drive_next(offload->drive, piece, &at)) {
        partial_pass part = {with_planes(pass, at.planes), at.rows, offload->host_work};
        zf_pool_submit(offload->pool, ZF_HOST_LANE, work, &part, sizeof part);
    }
}

void zf_submit_host_pass(zf_offload *offload, const zf_piece *piece, zf_host_adam_op pass) {
    if (offload->drive && pass.task.ends_window && pass.columns > 0) {
        submit_in_stripes(offload, piece, pass);
        return;
    }
    pass = with_planes(pass, (float *[]){host_plane(offload, piece, ZF_MASTER_PLANE),
                                         host_plane(offload, piece, ZF_FIRST_MOMENTS_PLANE),
                                         host_plane(offload, piece, ZF_SECOND_MOMENTS_PLANE)});
    zf_pool_submit(offload->pool, ZF_HOST_LANE, offload->host_work(&pass), &pass, sizeof pass);
}

void zf_await_host(zf_offload *offload, zf_ticket ticket) {
    if (offload->drive)
        zf_drive_await(offload->drive, ticket, &offload->transfers->stalls);
    zf_pool_await(offload->pool, ticket);
    zf_stalls_blame(&offload->transfers->stalls, ZF_STALL_HOST_UPDATE);
}
