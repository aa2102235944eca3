/* On a drive, the state lies as layout/stripes.h says and passes through a few buffers: the pool's
 * two drive lanes read stripes ahead of the host lane, and write them behind it. */
#include "optim/state_store.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "layout/stripes.h"
#include "optim/checked_file.h"

struct zf_state_store {
    const zf_sharding *sharding;
    const zf_layout *layout;
    zf_pool *pool;
    zf_host_adam_kernel *kernel;

    const char *folder; /* NULL in memory, where the rest is not used */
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

zf_state_store *zf_state_store_open(const zf_sharding *sharding, zf_pool *pool, const char *folder,
                                    zf_error *error) {
    const zf_layout *layout = sharding->layout;
    const zf_partition *partition = &layout->partition;
    zf_state_store *store = ZF_NEW(zf_state_store, 1);
    *store = (zf_state_store){.sharding = sharding,
                              .layout = layout,
                              .pool = pool,
                              .kernel = ZF_SIMD_FOR(zf_best_isa(), zf_host_adam)};
    if (layout->drive_bytes == 0)
        return store;
    store->folder = folder;
    pthread_mutex_init(&store->spare_lock, NULL);
    store->piece_offsets = ZF_NEW(int64_t, partition->piece_count + 1);
    for (int64_t i = 0; i < partition->piece_count; i++)
        store->piece_offsets[i + 1] =
            store->piece_offsets[i] + zf_striped_bytes(layout, &partition->pieces[i]);
    if (zf_checked_file_open(&store->file, folder, layout->drive_bytes,
                             sharding->memory->at[ZF_DRIVE_CHECKSUMS], error) &&
        zf_pool_open_drive_lanes(pool, error))
        return store;
    zf_error_prefix(error, "nvme_path");
    zf_state_store_close(store);
    return NULL;
}

void zf_state_store_close(zf_state_store *store) {
    if (store && store->folder) {
        zf_pool_await(store->pool, zf_pool_ticket(store->pool, ZF_WRITE_LANE));
        zf_checked_file_close(&store->file);
        pthread_mutex_destroy(&store->spare_lock);
        free(store->piece_offsets);
        free(store->holds);
    }
    free(store);
}

bool zf_state_store_check(zf_state_store *store, zf_error *error) {
    int fault = atomic_load(&store->fault);
    return fault == 0 ||
           zf_fail(error, ZF_FAILED,
                   "nvme_path: %s: cannot %s the optimizer's state: %s; check the drive, and go on "
                   "from the last checkpoint with --resume",
                   store->folder, fault > 0 ? "read" : "write", zf_transfer_fault(abs(fault)));
}

/* [this rank's columns][length] */
static float *plane_in_memory(const zf_state_store *store, const zf_piece_shard *own,
                              zf_plane plane) {
    int64_t start = own->piece->shard_start.parameters;
    if (plane == ZF_SECOND_MOMENTS_PLANE)
        start += store->layout->partition.shard.parameters;
    return zf_floats_at(store->sharding, plane == ZF_MASTER_PLANE ? ZF_MASTER : ZF_MOMENTS, start);
}

/* The drive */

static char *stripe_buffer(const zf_state_store *store, int64_t index) {
    char *buffers = store->sharding->memory->at[ZF_STRIPES];
    return buffers + index * ZF_PLANES * store->layout->stripe_plane_bytes;
}

static int64_t offset_of(const zf_state_store *store, const zf_piece_shard *own, zf_stripe stripe) {
    return store->piece_offsets[own - store->sharding->pieces] + stripe.offset;
}

/* Whole blocks, between the file and one of the buffers. */
typedef struct {
    zf_state_store *store;
    zf_access way;
    char *memory;
    int64_t offset, bytes;
} request;

/* A failing drive may take a minute over each request, so it is given no more after the first. */
static void execute(request io) {
    zf_state_store *store = io.store;
    int none = 0;
    if (atomic_load(&store->fault) != 0)
        return;
    int cause = zf_checked_transfer(&store->file, io.way, io.memory, io.offset, io.bytes);
    atomic_compare_exchange_strong(&store->fault, &none, io.way == ZF_READ ? cause : -cause);
}

static void run_request(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)begin, (void)end, (void)scratch;
    execute(*(const request *)arguments);
}

static zf_ticket queue(request io, zf_ticket after) {
    zf_pool *pool = io.store->pool;
    zf_lane lane = io.way == ZF_READ ? ZF_READ_LANE : ZF_WRITE_LANE;
    zf_pool_hold(pool, lane, after);
    zf_pool_submit(pool, lane, (zf_work){run_request, 1, 1}, &io, sizeof io);
    return zf_pool_ticket(pool, lane);
}

/* Counts the job that the host lane was last given as a wait for the drive. */
static void note_hold(zf_state_store *store) {
    ZF_APPEND(store->holds, store->hold_count, store->hold_capacity,
              zf_pool_ticket(store->pool, ZF_HOST_LANE));
}

static void hold_host_lane(zf_state_store *store, zf_ticket until) {
    zf_pool_hold(store->pool, ZF_HOST_LANE, until);
    note_hold(store);
}

void zf_state_store_await(zf_state_store *store, zf_ticket ticket) {
    zf_stalls *stalls = &store->sharding->transfers->stalls;
    int64_t passed = 0;
    for (; passed < store->hold_count && store->holds[passed].jobs <= ticket.jobs; passed++) {
        zf_ticket hold = store->holds[passed];
        if (zf_pool_has_reached(store->pool, hold))
            continue;
        zf_pool_await(store->pool, (zf_ticket){ZF_HOST_LANE, hold.jobs - 1});
        zf_stalls_blame(stalls, ZF_STALL_HOST_UPDATE);
        zf_pool_await(store->pool, hold);
        zf_stalls_blame(stalls, ZF_STALL_SWAPPING);
    }
    store->hold_count -= passed;
    if (passed > 0)
        memmove(store->holds, store->holds + passed, (size_t)store->hold_count * sizeof ticket);
    zf_pool_await(store->pool, ticket);
    zf_stalls_blame(stalls, ZF_STALL_HOST_UPDATE);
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

/* Rounding reads only the master weights, and writes nothing back. */
static void submit_stripes(zf_state_store *store, const zf_piece_shard *own, zf_host_adam_op op) {
    zf_work whole = store->kernel(&op), work = {update_stripe, whole.items, whole.grain};
    for (int64_t row = 0; row < own->piece->shard.columns;) {
        zf_stripe stripe = zf_stripe_at(store->layout, own->piece, row);
        request io = {store, ZF_READ, stripe_buffer(store, store->turn),
                      offset_of(store, own, stripe),
                      (op.task.only_rounds ? 1 : ZF_PLANES) * stripe.plane_bytes};
        hold_host_lane(store, queue(io, store->free_from[store->turn]));

        op.state.master = (float *)io.memory;
        op.state.first_moments = (float *)(io.memory + stripe.plane_bytes);
        op.state.second_moments = (float *)(io.memory + 2 * stripe.plane_bytes);
        op.first_column = stripe.rows.first;
        stripe_op part = {op, stripe.rows.count, whole};
        zf_pool_submit(store->pool, ZF_HOST_LANE, work, &part, sizeof part);

        zf_ticket updated = zf_pool_ticket(store->pool, ZF_HOST_LANE);
        io.way = ZF_WRITE;
        store->free_from[store->turn] = op.task.only_rounds ? updated : queue(io, updated);
        store->turn = (store->turn + 1) % ZF_STRIPE_BUFFERS;
        row += stripe.rows.count;
    }
}

void zf_state_store_submit(zf_state_store *store, const zf_unit_shard *unit, zf_host_task task,
                           void *staging) {
    const zf_sharding *sharding = store->sharding;
    bool uses_drive = store->folder && task.ends_window;
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++) {
        zf_host_adam_op op = {
            .task = task,
            .type = sharding->type,
            .columns = own->cold,
            .length = own->length,
            .column_of = own->host.own_order + own->hot,
            .staging = zf_element(staging, sharding->type, own->cold_offset),
            .squared_norms = zf_floats_at(sharding, ZF_WINDOW_NORMS,
                                          own->piece->start.columns + own->columns.first),
            .state.master = plane_in_memory(store, own, ZF_MASTER_PLANE),
            .state.first_moments = plane_in_memory(store, own, ZF_FIRST_MOMENTS_PLANE),
            .state.second_moments = plane_in_memory(store, own, ZF_SECOND_MOMENTS_PLANE)};
        op.weights = op.staging;
        if (task.has_accumulated || !task.ends_window)
            op.accumulator =
                zf_floats_at(sharding, ZF_ACCUMULATOR, unit->cold_start + own->cold_offset);
        if (uses_drive && op.columns > 0)
            submit_stripes(store, own, op);
        else
            zf_pool_submit(store->pool, ZF_HOST_LANE, store->kernel(&op), &op, sizeof op);
    }
    if (uses_drive && !task.only_rounds) /* the task is done only when its stripes are stored */
        hold_host_lane(store, zf_pool_ticket(store->pool, ZF_WRITE_LANE));
}

/* Rows */

/* Bytes that lie within one plane of a stripe. A write first reads the rest of their blocks. */
static void copy_bytes(zf_state_store *store, zf_access way, char *values, int64_t offset,
                       int64_t bytes) {
    int64_t margin = offset % ZF_BLOCK_BYTES;
    request blocks = {store, ZF_READ, stripe_buffer(store, ZF_STRIPE_BUFFERS), offset - margin,
                      zf_round_up(margin + bytes, ZF_BLOCK_BYTES)};
    pthread_mutex_lock(&store->spare_lock);
    if (way == ZF_READ || blocks.bytes > bytes)
        execute(blocks);
    if (way == ZF_READ) {
        memcpy(values, blocks.memory + margin, (size_t)bytes);
    } else {
        memcpy(blocks.memory + margin, values, (size_t)bytes);
        blocks.way = ZF_WRITE;
        execute(blocks);
    }
    pthread_mutex_unlock(&store->spare_lock);
}

void zf_copy_rows(zf_state_store *store, zf_access way, const zf_piece_shard *own, zf_plane plane,
                  zf_range rows, void *values) {
    int64_t row_bytes = own->length * (int64_t)sizeof(float);
    if (!store->folder) {
        char *kept = (char *)plane_in_memory(store, own, plane) + rows.first * row_bytes;
        memcpy(way == ZF_READ ? values : kept, way == ZF_READ ? kept : values,
               (size_t)(rows.count * row_bytes));
        return;
    }
    for (int64_t row = rows.first, end; row < rows.first + rows.count; row = end) {
        zf_stripe stripe = zf_stripe_at(store->layout, own->piece, row);
        int64_t start = offset_of(store, own, stripe) + plane * stripe.plane_bytes;
        end = zf_min(rows.first + rows.count, stripe.rows.first + stripe.rows.count);
        copy_bytes(store, way, (char *)values + (row - rows.first) * row_bytes,
                   start + (row - stripe.rows.first) * row_bytes, (end - row) * row_bytes);
    }
}

/* A drive takes single rows in turn, so more threads would only wait for it. */
void zf_state_store_submit_copies(zf_state_store *store, zf_work work, const void *arguments,
                                  size_t bytes) {
    if (store->folder)
        work.grain = work.items;
    zf_pool_submit(store->pool, ZF_HOST_LANE, work, arguments, bytes);
    if (store->folder)
        note_hold(store);
}
