/* The state passes through a few buffers: the pool's two drive lanes read stripes ahead of the host
 * lane, and write them behind it. */
#include "optim/state_drive.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "layout/stripes.h"
#include "optim/checked_file.h"

struct zf_state_drive {
    const zf_sharding *sharding;
    const zf_layout *layout;
    zf_pool *pool;

    const char *folder;
    zf_checked_file file;
    int64_t *piece_offsets; /* in the file */
    atomic_int fault;       /* the first: an errno, negated for a write */

    int64_t turn; /* of the buffer that the next stripe takes */
    zf_ticket free_from[ZF_STRIPE_BUFFERS];
    pthread_mutex_t spare_lock; /* of one more plane after the buffers, through which rows go */

    /* The places at which the host lane waits for the drive, in order. */
    zf_ticket *holds;
    int64_t hold_count, hold_capacity;
};

zf_state_drive *zf_state_drive_open(const zf_sharding *sharding, zf_pool *pool, const char *folder,
                                    zf_error *error) {
    const zf_layout *layout = sharding->layout;
    const zf_partition *partition = &layout->partition;
    zf_state_drive *drive = ZF_NEW(zf_state_drive, 1);
    *drive =
        (zf_state_drive){.sharding = sharding, .layout = layout, .pool = pool, .folder = folder};
    pthread_mutex_init(&drive->spare_lock, NULL);
    drive->piece_offsets = ZF_NEW(int64_t, partition->piece_count + 1);
    for (int64_t i = 0; i < partition->piece_count; i++)
        drive->piece_offsets[i + 1] =
            drive->piece_offsets[i] + zf_striped_bytes(layout, &partition->pieces[i]);
    if (zf_checked_file_open(&drive->file, folder, layout->drive_bytes,
                             sharding->memory->at[ZF_DRIVE_CHECKSUMS], error) &&
        zf_pool_open_drive_lanes(pool, error))
        return drive;
    zf_error_prefix(error, "nvme_path");
    zf_state_drive_close(drive);
    return NULL;
}

void zf_state_drive_close(zf_state_drive *drive) {
    if (!drive)
        return;
    zf_pool_await(drive->pool, zf_pool_ticket(drive->pool, ZF_WRITE_LANE));
    zf_checked_file_close(&drive->file);
    pthread_mutex_destroy(&drive->spare_lock);
    free(drive->piece_offsets);
    free(drive->holds);
    free(drive);
}

bool zf_state_drive_check(zf_state_drive *drive, zf_error *error) {
    int fault = atomic_load(&drive->fault);
    return fault == 0 ||
           zf_fail(error, ZF_FAILED,
                   "nvme_path: %s: cannot %s the optimizer's state: %s; check the drive, and go on "
                   "from the last checkpoint with --resume",
                   drive->folder, fault > 0 ? "read" : "write", zf_transfer_fault(abs(fault)));
}

static char *stripe_buffer(const zf_state_drive *drive, int64_t index) {
    char *buffers = drive->sharding->memory->at[ZF_STRIPES];
    return buffers + index * drive->layout->stripe_bytes;
}

static int64_t offset_of(const zf_state_drive *drive, const zf_piece_shard *own, zf_stripe stripe) {
    return drive->piece_offsets[own - drive->sharding->pieces] + stripe.offset;
}

/* Whole blocks, between the file and one of the buffers. */
typedef struct {
    zf_state_drive *drive;
    zf_access way;
    char *memory;
    int64_t offset, bytes;
} request;

/* A failing drive may take a minute over each request, so it is given no more after the first. */
static void execute(request io) {
    zf_state_drive *drive = io.drive;
    int none = 0;
    if (atomic_load(&drive->fault) != 0)
        return;
    int cause = zf_checked_transfer(&drive->file, io.way, io.memory, io.offset, io.bytes);
    atomic_compare_exchange_strong(&drive->fault, &none, io.way == ZF_READ ? cause : -cause);
}

static void run_request(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)begin, (void)end, (void)scratch;
    execute(*(const request *)arguments);
}

static zf_ticket queue(request io, zf_ticket after) {
    zf_pool *pool = io.drive->pool;
    zf_lane lane = io.way == ZF_READ ? ZF_READ_LANE : ZF_WRITE_LANE;
    zf_pool_hold(pool, lane, after);
    zf_pool_submit(pool, lane, (zf_work){run_request, 1, 1}, &io, sizeof io);
    return zf_pool_ticket(pool, lane);
}

void zf_state_drive_note_wait(zf_state_drive *drive) {
    ZF_APPEND(drive->holds, drive->hold_count, drive->hold_capacity,
              zf_pool_ticket(drive->pool, ZF_HOST_LANE));
}

static void hold_host_lane(zf_state_drive *drive, zf_ticket until) {
    zf_pool_hold(drive->pool, ZF_HOST_LANE, until);
    zf_state_drive_note_wait(drive);
}

void zf_state_drive_await(zf_state_drive *drive, zf_ticket ticket) {
    zf_stalls *stalls = &drive->sharding->transfers->stalls;
    int64_t passed = 0;
    for (; passed < drive->hold_count && drive->holds[passed].jobs <= ticket.jobs; passed++) {
        zf_ticket hold = drive->holds[passed];
        if (zf_pool_has_reached(drive->pool, hold))
            continue;
        zf_pool_await(drive->pool, (zf_ticket){ZF_HOST_LANE, hold.jobs - 1});
        zf_stalls_blame(stalls, ZF_STALL_HOST_UPDATE);
        zf_pool_await(drive->pool, hold);
        zf_stalls_blame(stalls, ZF_STALL_SWAPPING);
    }
    drive->hold_count -= passed;
    if (passed > 0)
        memmove(drive->holds, drive->holds + passed, (size_t)drive->hold_count * sizeof ticket);
}

/* Host Adam tasks */

/* An operation whose planes hold only a stripe's rows. */
typedef struct {
    zf_host_adam_op op;
    int64_t rows;
    zf_work whole;
} stripe_op;

/* Cold columns are in their natural order except where some have migrated, so runs are long. */
static void update_stripe(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    const stripe_op *self = arguments;
    for (int64_t first = begin, stop = begin; first < end; first = ++stop) {
        for (; stop < end; stop++) {
            int64_t row = self->op.column_of[stop] - self->op.first_column;
            if (row < 0 || row >= self->rows)
                break;
        }
        if (stop > first)
            self->whole.run(&self->op, first, stop, scratch);
    }
}

/* Points a piece's operation at one stripe, which is in `buffer`. */
static zf_host_adam_op narrow(zf_host_adam_op op, zf_stripe stripe, char *buffer) {
    int64_t first = stripe.rows.first * op.length;
    void *kept = op.state.master;
    op.state = (zf_state_rows){
        .master = kept ? zf_element(kept, op.type, first) : buffer,
        .remainders = op.is_compact ? (int8_t *)buffer + stripe.starts[ZF_REMAINDER_PLANE] : NULL,
        .first_moments = buffer + stripe.starts[ZF_FIRST_MOMENTS_PLANE],
        .second_moments = buffer + stripe.starts[ZF_SECOND_MOMENTS_PLANE]};
    op.new_master = op.new_master ? zf_element(op.new_master, op.type, first) : NULL;
    op.first_column = stripe.rows.first;
    return op;
}

void zf_state_drive_submit(zf_state_drive *drive, const zf_piece_shard *own, zf_host_adam_op op,
                           zf_work work) {
    /* Rounding reads only the master weights, and writes nothing back. */
    bool only_reads = op.task.only_rounds && !op.task.drops_look_ahead;
    for (int64_t row = 0; row < own->piece->shard.columns;) {
        zf_stripe stripe = zf_stripe_at(drive->layout, own->piece, row);
        request io = {drive, ZF_READ, stripe_buffer(drive, drive->turn),
                      offset_of(drive, own, stripe),
                      stripe.starts[only_reads ? ZF_MASTER_PLANE + 1 : ZF_STORED_PLANES]};
        hold_host_lane(drive, queue(io, drive->free_from[drive->turn]));

        stripe_op part = {narrow(op, stripe, io.memory), stripe.rows.count, work};
        zf_pool_submit(drive->pool, ZF_HOST_LANE, (zf_work){update_stripe, work.items, work.grain},
                       &part, sizeof part);

        zf_ticket updated = zf_pool_ticket(drive->pool, ZF_HOST_LANE);
        io.way = ZF_WRITE;
        drive->free_from[drive->turn] = only_reads ? updated : queue(io, updated);
        drive->turn = (drive->turn + 1) % ZF_STRIPE_BUFFERS;
        row += stripe.rows.count;
    }
}

void zf_state_drive_flush(zf_state_drive *drive) {
    hold_host_lane(drive, zf_pool_ticket(drive->pool, ZF_WRITE_LANE));
}

/* Rows */

/* Bytes that lie within one plane of a stripe. A write first reads the rest of their blocks. */
static void copy_bytes(zf_state_drive *drive, zf_access way, char *values, int64_t offset,
                       int64_t bytes) {
    int64_t margin = offset % ZF_BLOCK_BYTES;
    request blocks = {drive, ZF_READ, stripe_buffer(drive, ZF_STRIPE_BUFFERS), offset - margin,
                      zf_round_up(margin + bytes, ZF_BLOCK_BYTES)};
    pthread_mutex_lock(&drive->spare_lock);
    if (way == ZF_READ || blocks.bytes > bytes)
        execute(blocks);
    if (way == ZF_READ) {
        memcpy(values, blocks.memory + margin, (size_t)bytes);
    } else {
        memcpy(blocks.memory + margin, values, (size_t)bytes);
        blocks.way = ZF_WRITE;
        execute(blocks);
    }
    pthread_mutex_unlock(&drive->spare_lock);
}

void zf_state_drive_copy(zf_state_drive *drive, zf_access way, const zf_piece_shard *own,
                         zf_plane plane, zf_range rows, void *values) {
    int64_t row_bytes = own->length * drive->layout->plane_bytes[plane];
    for (int64_t row = rows.first, end; row < rows.first + rows.count; row = end) {
        zf_stripe stripe = zf_stripe_at(drive->layout, own->piece, row);
        int64_t start = offset_of(drive, own, stripe) + stripe.starts[plane];
        end = zf_min(rows.first + rows.count, stripe.rows.first + stripe.rows.count);
        copy_bytes(drive, way, (char *)values + (row - rows.first) * row_bytes,
                   start + (row - stripe.rows.first) * row_bytes, (end - row) * row_bytes);
    }
}
