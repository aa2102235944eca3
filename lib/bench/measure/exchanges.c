#include "bench/measure/exchanges.h"

#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/units.h"
#include "bench/measure/report.h"
#include "bench/measure/timing.h"

enum { CARD_BYTES = 256 << 20, CPU_BYTES = 64 << 20, SMALLEST_BYTES = 4096, SIZE_FACTOR = 16 };
enum { EVERY_RANK = -1, ROOT = 0 };

typedef enum { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, BROADCAST } operation;
static const char *const NAMES[ZF_COLLECTIVE_KINDS] = {"all_reduce", "reduce_scatter", "all_gather",
                                                       "broadcast"};

typedef struct {
    zf_rig *rig;
    zf_group *group;
    zf_collectives *collectives;
    zf_dtype type;
    void *from, *to, *staged;
    operation kind;
    int64_t share; /* the numbers of one rank, of which a buffer has one for each */
} subject;

/* A rank's numbers are zeros but for a short run, which lies elsewhere on each rank. So any rank
 * that is missed or misplaced shows, and every sum is exact in every type. */
static int64_t period_of(const subject *it) {
    return it->collectives->ranks + 5;
}

static float number_at(const subject *it, int rank, int64_t index) {
    int64_t sum = 0;
    for (int each = 0; each < it->collectives->ranks; each++)
        if (each == rank || rank == EVERY_RANK)
            sum += zf_max(3 - (index + each) % period_of(it), 0);
    return (float)sum;
}

/* One period from number `first` on, in the subject's type. The caller frees it. */
static void *make_period(const subject *it, int rank, int64_t first) {
    float *period = ZF_NEW(float, period_of(it));
    for (int64_t i = 0; i < period_of(it); i++)
        period[i] = number_at(it, rank, first + i);
    zf_from_floats(period, it->type, period, period_of(it));
    return period;
}

static void fill(const subject *it, int64_t count) {
    void *period = make_period(it, it->collectives->rank, 0);
    int64_t each = zf_dtype_bytes(it->type);
    for (int64_t i = 0; i < count; i += period_of(it))
        memcpy(zf_element(it->staged, it->type, i), period,
               (size_t)(zf_min(period_of(it), count - i) * each));
    free(period);
    zf_upload_now(it->rig->device, it->from, it->staged, count * each);
}

/* Says whether `count` staged numbers from `at` are those of `rank` from `first`. */
static bool holds(const subject *it, int64_t at, int64_t count, int rank, int64_t first) {
    void *period = make_period(it, rank, first);
    int64_t each = zf_dtype_bytes(it->type), head = zf_min(period_of(it), count);
    const char *found = zf_element(it->staged, it->type, at);
    bool is_same = memcmp(found, period, (size_t)(head * each)) == 0 &&
                   memcmp(found + head * each, found, (size_t)((count - head) * each)) == 0;
    free(period);
    return is_same;
}

static void *result_of(const subject *it) {
    return it->kind == BROADCAST && it->collectives->rank == ROOT ? it->from : it->to;
}

static bool is_right(const subject *it) {
    int64_t all = it->share * it->collectives->ranks;
    zf_download_now(it->rig->device, it->staged, result_of(it), all * zf_dtype_bytes(it->type));
    if (it->kind == REDUCE_SCATTER)
        return holds(it, 0, it->share, EVERY_RANK, it->collectives->rank * it->share);
    if (it->kind != ALL_GATHER)
        return holds(it, 0, all, it->kind == BROADCAST ? ROOT : EVERY_RANK, 0);
    for (int rank = 0; rank < it->collectives->ranks; rank++)
        if (!holds(it, rank * it->share, it->share, rank, 0))
            return false;
    return true;
}

static void exchange(const void *context, int64_t times) {
    const subject *it = context;
    zf_collectives *collectives = it->collectives;
    int64_t all = it->share * collectives->ranks;
    for (int64_t i = 0; i < times; i++) {
        if (it->kind == ALL_REDUCE)
            collectives->all_reduce(collectives, ZF_COMPUTE_STREAM, it->to, it->from, all,
                                    it->type);
        else if (it->kind == REDUCE_SCATTER)
            collectives->reduce_scatter(collectives, ZF_COMPUTE_STREAM, it->to, it->from, it->share,
                                        it->type);
        else if (it->kind == ALL_GATHER)
            collectives->all_gather(collectives, ZF_COMPUTE_STREAM, it->to, it->from, it->share,
                                    it->type);
        else
            collectives->broadcast(collectives, ZF_COMPUTE_STREAM, result_of(it), all, it->type,
                                   ROOT);
    }
    it->rig->device->drain(it->rig->device, ZF_COMPUTE_STREAM);
}

/* How many times a buffer's bytes each link carries, at best. */
static double bus_factor(operation kind, double ranks) {
    return kind == BROADCAST ? 1 : (kind == ALL_REDUCE ? 2 : 1) * (ranks - 1) / ranks;
}

static void time_exchange(const subject *it, json_t *rows) {
    zf_device *device = it->rig->device;
    int64_t bytes = it->share * it->collectives->ranks * zf_dtype_bytes(it->type);
    json_t *row =
        zf_add_row(rows, json_pack("{ss sI}", "collective", NAMES[it->kind], "size_bytes", bytes));
    zf_console_progress(it->rig->console, (double)it->kind / ZF_COLLECTIVE_KINDS,
                        "collectives: %s, %s", NAMES[it->kind], zf_show_bytes(bytes).text);
    ZF_LAUNCH(device, zero, .to = it->to, .bytes = bytes);
    double seconds = zf_time_together(it->group, (zf_timed_trial){.run = exchange, .context = it},
                                      it->rig->request.seconds);
    zf_error error;
    bool has_numbers = is_right(it);
    bool is_well =
        device->check(device, &error) &&
        (has_numbers || zf_fail(&error, ZF_FAILED, "%s of %s gave rank %d wrong numbers",
                                NAMES[it->kind], zf_show_bytes(bytes).text, it->collectives->rank));
    if (!zf_group_agree(it->group, is_well, &error)) {
        zf_row_fails(row, "%s", error.message);
        return;
    }
    zf_set_number(row, "seconds", seconds);
    zf_set_number(row, "bytes_per_second", (double)bytes / seconds);
    zf_set_number(row, "bus_bytes_per_second",
                  bus_factor(it->kind, it->collectives->ranks) * (double)bytes / seconds);
}

static void time_sizes(subject *it, int64_t largest_share, json_t *rows) {
    int64_t unit_bytes = it->collectives->ranks * zf_dtype_bytes(it->type);
    it->share = 0;
    for (int64_t bytes = SMALLEST_BYTES; it->share < largest_share;
         bytes = zf_multiply(bytes, SIZE_FACTOR)) {
        it->share = zf_min(zf_max(bytes / unit_bytes, 1), largest_share);
        time_exchange(it, rows);
    }
}

bool zf_time_exchanges(zf_rig *rig, zf_group *group, zf_collectives *collectives, zf_dtype type,
                       json_t *rows, zf_error *error) {
    int64_t wanted = rig->request.size_bytes ? rig->request.size_bytes
                     : rig->device->card     ? CARD_BYTES
                                             : CPU_BYTES;
    int64_t unit_bytes = collectives->ranks * zf_dtype_bytes(type),
            share = zf_max(wanted / unit_bytes, 1);
    zf_buffers buffers = {.rig = rig};
    subject it = {.rig = rig, .group = group, .collectives = collectives, .type = type};
    it.from = zf_buffers_take(&buffers, share * unit_bytes, false);
    it.to = zf_buffers_take(&buffers, share * unit_bytes, false);
    it.staged = zf_buffers_take(&buffers, share * unit_bytes, true);
    bool has_room = zf_group_agree(group, zf_buffers_check(&buffers, error), error);
    if (has_room)
        fill(&it, share * collectives->ranks);
    for (it.kind = ALL_REDUCE; has_room && it.kind <= BROADCAST; it.kind++)
        time_sizes(&it, share, rows);
    zf_buffers_release(&buffers);
    return has_room;
}
