#include "optim/drive.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "optim/direct_file.h"

typedef enum { READ, WRITE } direction;

struct zf_drive {
    const char *folder;
    const zf_layout *layout;
    zf_pool *pool;
    zf_direct_file file;
    int64_t *piece_offsets;
    atomic_int fault; /* the first: an errno, negated for a write */

    char *buffers;
    int64_t turn; /* of the buffer that the next stripe takes */
    zf_ticket free_from[ZF_STRIPE_BUFFERS];

    /* The places at which the host lane waits for the drive, in order. */
    zf_ticket *holds;
    int64_t hold_count, hold_capacity;

    char *spare; /* one more plane, through which single rows go */
    pthread_mutex_t spare_lock;
};

static int64_t buffer_bytes(const zf_layout *layout) {
    return ZF_STRIPE_PLANES * layout->stripe_plane_bytes;
}

zf_drive *zf_drive_open(const char *folder, const zf_layout *layout, void *buffers, zf_pool *pool,
                        zf_error *error) {
    const zf_partition *partition = &layout->partition;
    zf_drive *drive = ZF_NEW(zf_drive, 1);
    *drive = (zf_drive){.folder = folder,
                        .layout = layout,
                        .pool = pool,
                        .piece_offsets = ZF_NEW(int64_t, partition->piece_count + 1),
                        .buffers = buffers,
                        .spare = (char *)buffers + ZF_STRIPE_BUFFERS * buffer_bytes(layout)};
    pthread_mutex_init(&drive->spare_lock, NULL);
    for (int64_t i = 0; i < partition->piece_count; i++)
        drive->piece_offsets[i + 1] =
            drive->piece_offsets[i] + zf_striped_bytes(layout, &partition->pieces[i]);
    if (zf_direct_file_open(&drive->file, folder, layout->drive_bytes, error) &&
        zf_pool_open_drive_lanes(pool, error))
        return drive;
    zf_error_prefix(error, "nvme_path");
    zf_drive_close(drive);
    return NULL;
}

void zf_drive_close(zf_drive *drive) {
    if (!drive)
        return;
    zf_pool_await(drive->pool, zf_pool_ticket(drive->pool, ZF_WRITE_LANE));
    zf_direct_file_close(&drive->file);
    pthread_mutex_destroy(&drive->spare_lock);
    free(drive->piece_offsets);
    free(drive->holds);
    free(drive);
}

bool zf_drive_check(zf_drive *drive, zf_error *error) {
    int fault = drive ? atomic_load(&drive->fault) : 0;
    return fault == 0 ||
           zf_fail(error, ZF_FAILED,
                   "nvme_path: %s: cannot %s the optimizer's state: %s; check the drive, and go on "
                   "from the last checkpoint with --resume",
                   drive->folder, fault > 0 ? "read" : "write", strerror(abs(fault)));
}

/* The piece may be of any partition that differs from the layout's only in what is hot. */
static int64_t offset_of(const zf_drive *drive, const zf_piece *piece) {
    const zf_partition *partition = &drive->layout->partition;
    int64_t low = 0;
    for (int64_t high = partition->piece_count; high - low > 1;) {
        int64_t middle = (low + high) / 2;
        *(partition->pieces[middle].start.columns <= piece->start.columns ? &low : &high) = middle;
    }
    return drive->piece_offsets[low];
}

/* Whole blocks, between the file and one of the buffers. */
typedef struct {
    zf_drive *drive;
    direction way;
    char *memory;
    int64_t offset, bytes;
} transfer;

/* A failing drive may take a minute over each request, so it is given no more after the first. */
static void carry_out(transfer job) {
    zf_drive *drive = job.drive;
    int none = 0;
    if (atomic_load(&drive->fault) != 0)
        return;
    int fault = job.way == READ ? zf_direct_read(&drive->file, job.memory, job.offset, job.bytes)
                                : -zf_direct_write(&drive->file, job.memory, job.offset, job.bytes);
    atomic_compare_exchange_strong(&drive->fault, &none, fault);
}

static void run_transfer(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)begin, (void)end, (void)scratch;
    carry_out(*(const transfer *)arguments);
}

static zf_ticket queue(transfer job, zf_ticket after) {
    zf_pool *pool = job.drive->pool;
    zf_lane lane = job.way == READ ? ZF_READ_LANE : ZF_WRITE_LANE;
    zf_pool_hold(pool, lane, after);
    zf_pool_submit(pool, lane, (zf_work){run_transfer, 1, 1}, &job, sizeof job);
    return zf_pool_ticket(pool, lane);
}

void zf_drive_charge(zf_drive *drive) {
    drive->holds =
        zf_grow(drive->holds, &drive->hold_capacity, drive->hold_count + 1, sizeof *drive->holds);
    drive->holds[drive->hold_count++] = zf_pool_ticket(drive->pool, ZF_HOST_LANE);
}

static void hold_host_lane(zf_drive *drive, zf_ticket until) {
    zf_pool_hold(drive->pool, ZF_HOST_LANE, until);
    zf_drive_charge(drive);
}

/* The transfer of a stripe, in the buffer whose turn it is. */
static transfer whole_stripe(zf_drive *drive, const zf_piece *piece, zf_stripe stripe,
                             direction way) {
    return (transfer){drive, way, drive->buffers + drive->turn * buffer_bytes(drive->layout),
                      offset_of(drive, piece) + stripe.offset,
                      ZF_STRIPE_PLANES * stripe.plane_bytes};
}

bool zf_drive_next(zf_drive *drive, const zf_piece *piece, zf_stripe_view *view) {
    int64_t row = view->rows.first + view->rows.count;
    if (row > 0) {
        zf_stripe last = zf_stripe_at(drive->layout, piece, row - 1);
        zf_ticket used = zf_pool_ticket(drive->pool, ZF_HOST_LANE);
        drive->free_from[drive->turn] =
            view->reads_first_plane ? used : queue(whole_stripe(drive, piece, last, WRITE), used);
        drive->turn = (drive->turn + 1) % ZF_STRIPE_BUFFERS;
    }
    if (row == piece->shard.columns)
        return false;
    zf_stripe next = zf_stripe_at(drive->layout, piece, row);
    transfer reading = whole_stripe(drive, piece, next, READ);
    if (view->reads_first_plane)
        reading.bytes = next.plane_bytes;
    hold_host_lane(drive, queue(reading, drive->free_from[drive->turn]));
    view->rows = next.rows;
    for (int plane = 0; plane < ZF_STRIPE_PLANES; plane++)
        view->planes[plane] = (float *)(reading.memory + plane * next.plane_bytes);
    return true;
}

void zf_drive_settle(zf_drive *drive) {
    hold_host_lane(drive, zf_pool_ticket(drive->pool, ZF_WRITE_LANE));
}

void zf_drive_await(zf_drive *drive, zf_ticket ticket, zf_stalls *stalls) {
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

/* Bytes that lie within one plane of a stripe. A write reads what shares their blocks first. */
static void copy_bytes(zf_drive *drive, direction way, char *values, int64_t offset,
                       int64_t bytes) {
    int64_t margin = offset % ZF_BLOCK_BYTES;
    transfer blocks = {drive, READ, drive->spare, offset - margin,
                       zf_round_up(margin + bytes, ZF_BLOCK_BYTES)};
    pthread_mutex_lock(&drive->spare_lock);
    if (way == READ || blocks.bytes > bytes)
        carry_out(blocks);
    if (way == READ) {
        memcpy(values, drive->spare + margin, (size_t)bytes);
    } else {
        memcpy(drive->spare + margin, values, (size_t)bytes);
        blocks.way = WRITE;
        carry_out(blocks);
    }
    pthread_mutex_unlock(&drive->spare_lock);
}

static void copy_rows(zf_drive *drive, direction way, const zf_piece *piece, int plane,
                      zf_range rows, char *values) {
    int64_t row_bytes = piece->length * (int64_t)sizeof(float);
    for (int64_t row = rows.first, end; row < rows.first + rows.count; row = end) {
        zf_stripe stripe = zf_stripe_at(drive->layout, piece, row);
        int64_t start = offset_of(drive, piece) + stripe.offset + plane * stripe.plane_bytes;
        end = zf_min(rows.first + rows.count, stripe.rows.first + stripe.rows.count);
        copy_bytes(drive, way, values + (row - rows.first) * row_bytes,
                   start + (row - stripe.rows.first) * row_bytes, (end - row) * row_bytes);
    }
}

void zf_drive_read(zf_drive *drive, const zf_piece *piece, int plane, zf_range rows, float *to) {
    copy_rows(drive, READ, piece, plane, rows, (char *)to);
}

void zf_drive_write(zf_drive *drive, const zf_piece *piece, int plane, zf_range rows,
                    const float *from) {
    copy_rows(drive, WRITE, piece, plane, rows, (char *)from);
}
