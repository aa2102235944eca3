/* Starts ranks and times their collectives: those of GPUs, over NCCL, or of CPU devices. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/units.h"
#include "bench/measure/measure.h"
#include "bench/measure/subprocess.h"
#include "bench/measure/timing.h"
#include "device/cuda.h"
#include "dist/affinity.h"
#include "dist/collectives.h"
#include "dist/launcher.h"
#include "machine/machine.h"

/* Timed collectives, whose results are checked on every rank. */

enum { COLLECTIVE_KINDS = 4 };

enum { CARD_BYTES = 256 << 20, CPU_BYTES = 64 << 20, SMALLEST_BYTES = 4096, SIZE_FACTOR = 16 };
enum { EVERY_RANK = -1, ROOT = 0 };

static const char *const NAMES[COLLECTIVE_KINDS] = {"all_reduce", "reduce_scatter", "all_gather",
                                                    "broadcast"};

typedef struct {
    zf_fixture *fixture;
    zf_group *group;
    zf_collectives *collectives;
    zf_dtype type;
    void *from, *to, *staged;
    zf_collective_kind kind;
    int64_t shard; /* elements for one rank; a buffer has that many for each */
} subject;

/* A rank's elements are zeros but for a short run, which lies elsewhere on each rank. So any rank
 * that is missed or misplaced shows, and every sum is exact in every type. */
static int64_t period_of(const subject *it) {
    return it->collectives->ranks + 5;
}

static float element_at(const subject *it, int rank, int64_t index) {
    int64_t sum = 0;
    for (int each = 0; each < it->collectives->ranks; each++)
        if (each == rank || rank == EVERY_RANK)
            sum += zf_max(3 - (index + each) % period_of(it), 0);
    return (float)sum;
}

/* One period from element `first` on, in the subject's type. The caller frees it. */
static void *make_period(const subject *it, int rank, int64_t first) {
    float *period = ZF_NEW(float, period_of(it));
    for (int64_t i = 0; i < period_of(it); i++)
        period[i] = element_at(it, rank, first + i);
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
    zf_upload_now(it->fixture->device, it->from, it->staged, count * each);
}

/* Says whether `count` staged elements from `at` are those of `rank` from `first`. */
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
    return it->kind == ZF_BROADCAST && it->collectives->rank == ROOT ? it->from : it->to;
}

static bool is_right(const subject *it) {
    int64_t all = it->shard * it->collectives->ranks;
    zf_download_now(it->fixture->device, it->staged, result_of(it), all * zf_dtype_bytes(it->type));
    if (it->kind == ZF_REDUCE_SCATTER)
        return holds(it, 0, it->shard, EVERY_RANK, it->collectives->rank * it->shard);
    if (it->kind != ZF_ALL_GATHER)
        return holds(it, 0, all, it->kind == ZF_BROADCAST ? ROOT : EVERY_RANK, 0);
    for (int rank = 0; rank < it->collectives->ranks; rank++)
        if (!holds(it, rank * it->shard, it->shard, rank, 0))
            return false;
    return true;
}

static void run_collective(const void *context, int64_t times) {
    const subject *it = context;
    bool has_shards = it->kind == ZF_REDUCE_SCATTER || it->kind == ZF_ALL_GATHER;
    int64_t count = it->shard * (has_shards ? 1 : it->collectives->ranks);
    zf_collective collective = {it->kind, result_of(it), it->from, count, it->type, ROOT};
    for (int64_t i = 0; i < times; i++)
        it->collectives->queue(it->collectives, ZF_COMPUTE_STREAM, collective);
    it->fixture->device->drain(it->fixture->device, ZF_COMPUTE_STREAM);
}

/* How many times a buffer's bytes each link carries, at best. */
static double bus_factor(zf_collective_kind kind, double ranks) {
    return kind == ZF_BROADCAST ? 1 : (kind == ZF_ALL_REDUCE ? 2 : 1) * (ranks - 1) / ranks;
}

static void time_collective(const subject *it, json_t *rows) {
    zf_device *device = it->fixture->device;
    int64_t bytes = it->shard * it->collectives->ranks * zf_dtype_bytes(it->type);
    json_t *row =
        zf_add_row(rows, json_pack("{ss sI}", "collective", NAMES[it->kind], "size_bytes", bytes));
    zf_console_progress(it->fixture->console, (double)it->kind / COLLECTIVE_KINDS,
                        "collectives: %s, %s", NAMES[it->kind], zf_show_bytes(bytes).text);
    ZF_LAUNCH(device, zero, .to = it->to, .bytes = bytes);
    double seconds =
        zf_time_together(it->group, (zf_timed_trial){.run = run_collective, .context = it},
                         it->fixture->request.seconds);
    zf_error error;
    bool is_correct = is_right(it);
    bool is_well =
        device->check(device, &error) &&
        (is_correct || zf_fail(&error, ZF_FAILED, "%s of %s gave rank %d wrong numbers",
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

static void time_sizes(subject *it, int64_t largest_shard, json_t *rows) {
    int64_t unit_bytes = it->collectives->ranks * zf_dtype_bytes(it->type);
    it->shard = 0;
    for (int64_t bytes = SMALLEST_BYTES; it->shard < largest_shard;
         bytes = zf_multiply(bytes, SIZE_FACTOR)) {
        it->shard = zf_min(zf_max(bytes / unit_bytes, 1), largest_shard);
        time_collective(it, rows);
    }
}

/* Adds a row for each collective and size. All ranks call it, and get the same rows or error. */
static bool time_collectives(zf_fixture *fixture, zf_group *group, zf_collectives *collectives,
                             zf_dtype type, json_t *rows, zf_error *error) {
    int64_t wanted = fixture->request.size_bytes ? fixture->request.size_bytes
                     : fixture->device->card     ? CARD_BYTES
                                                 : CPU_BYTES;
    int64_t unit_bytes = collectives->ranks * zf_dtype_bytes(type),
            shard = zf_max(wanted / unit_bytes, 1);
    zf_buffers buffers = {.fixture = fixture};
    subject it = {.fixture = fixture, .group = group, .collectives = collectives, .type = type};
    it.from = zf_buffers_take(&buffers, shard * unit_bytes, false);
    it.to = zf_buffers_take(&buffers, shard * unit_bytes, false);
    it.staged = zf_buffers_take(&buffers, shard * unit_bytes, true);
    bool has_room = zf_group_agree(group, zf_buffers_check(&buffers, error), error);
    if (has_room)
        fill(&it, shard * collectives->ranks);
    for (it.kind = ZF_ALL_REDUCE; has_room && it.kind <= ZF_BROADCAST; it.kind++)
        time_sizes(&it, shard, rows);
    zf_buffers_release(&buffers);
    return has_room;
}

/* Starting the ranks, and the report. */

enum { CPU_RANKS = 2 };

typedef struct {
    zf_fixture_request request; /* with the device and the ranks settled */
    zf_console *console;
    zf_machine machine;
    bool falls_back;  /* on the CPU */
    json_t *document; /* the outcome, on the first rank */
    zf_error failure;
} survey;

static json_t *new_document(const survey *self) {
    json_t *document = zf_document_new("collectives");
    bool on_cards = self->request.device == ZF_CUDA_DEVICE;
    const char *library = on_cards ? "NCCL" : zf_launched_ranks() > 1 ? "MPI" : "shared memory";
    zf_set_members(document, "{ss ss sI s[] sn s[]}", "device", on_cards ? "cuda" : "cpu",
                   "library", library, "ranks", self->request.ranks, "exchanges",
                   "peer_bytes_per_second", "warnings");
    return document;
}

static json_t *not_available(const survey *self, const char *reason) {
    json_t *document = new_document(self);
    zf_row_lacks(zf_add_row(json_object_get(document, "exchanges"), json_object()), "%s", reason);
    return document;
}

static zf_collectives *join_devices(const zf_fixture *fixture, zf_group *group, zf_error *error) {
    if (!fixture->device->card)
        return zf_cpu_collectives_open(fixture->pool, group);
    if (!zf_check_distinct_gpus(group, fixture->device, error))
        return NULL;
    zf_collectives *collectives = zf_cuda_collectives_open(fixture->device, group, error);
    if (zf_group_agree(group, collectives != NULL, error))
        return collectives;
    if (collectives)
        collectives->close(collectives);
    return NULL;
}

/* The all-reduces come first, the largest last. */
static double peer_rate(const json_t *rows) {
    const json_t *row = json_array_get(rows, json_array_size(rows) / COLLECTIVE_KINDS - 1);
    return zf_row_is_ok(row) ? zf_number_at(row, "bus_bytes_per_second") : NAN;
}

static json_t *measure_group(const survey *self, zf_fixture *fixture, zf_group *group,
                             zf_error *error) {
    zf_collectives *collectives = join_devices(fixture, group, error);
    if (!collectives)
        return NULL;
    zf_dtype type = self->request.precision;
    if (type == ZF_BF16 && !zf_group_min(group, fixture->device->has_bf16))
        type = ZF_FP16;
    json_t *document = new_document(self), *rows = json_object_get(document, "exchanges");
    zf_set_text(document, "precision", zf_dtype_name(type));
    bool done = time_collectives(fixture, group, collectives, type, rows, error);
    collectives->close(collectives);
    if (!done) {
        json_decref(document);
        return NULL;
    }
    zf_set_number(document, "peer_bytes_per_second", peer_rate(rows));
    return document;
}

/* The ranks agree on every failure of their own, so only the group's is returned. */
static bool be_rank(zf_group *group, void *context, zf_console *console, zf_error *error) {
    survey *self = context;
    zf_fixture_request request = self->request;
    request.threads = zf_max(
        (request.threads ? request.threads : self->machine.cores) / zf_group_local_ranks(group), 1);
    request.card = zf_group_local_rank(group);
    if (self->falls_back)
        zf_console_note(console, "measuring the CPU device: there is no usable GPU");
    FILE *results = zf_divert_stdout();
    zf_fixture fixture = {0};
    zf_error failure = {0};
    bool is_open = zf_fixture_open(&fixture, request, console, &failure);
    json_t *document = zf_group_agree(group, is_open, &failure) && is_open
                           ? measure_group(self, &fixture, group, &failure)
                           : NULL;
    zf_fixture_close(&fixture);
    zf_restore_stdout(results);
    bool is_well = zf_group_check(group, error);
    if (is_well && zf_group_rank(group) == 0) {
        self->document = document;
        self->failure = failure;
    } else {
        json_decref(document);
    }
    return is_well;
}

/* Returns in every rank, and in their parent. */
static json_t *run_ranks(const void *context, zf_error *error) {
    survey self = *(const survey *)context;
    if (zf_run_ranks((int)self.request.ranks, be_rank, &self, self.console, error))
        *error = self.document ? (zf_error){0} : self.failure;
    return self.document;
}

static bool settle(survey *self, int launched, zf_error *error) {
    zf_fixture_request *request = &self->request;
    int64_t gpus = self->machine.gpu_count;
    self->falls_back = request->device == ZF_ANY_DEVICE && gpus == 0;
    if (self->falls_back) {
        zf_refuse(error, "NVIDIA's management library lists no GPU");
        if (!zf_may_fall_back(NULL, error))
            return false;
    }
    if (request->device == ZF_ANY_DEVICE)
        request->device = gpus > 0 ? ZF_CUDA_DEVICE : ZF_CPU_DEVICE;
    if (launched > 1 && request->ranks > 0 && request->ranks != launched)
        return zf_refuse(error, "--gpus is %d, but %d ranks were started; leave it out",
                         (int)request->ranks, launched);
    bool on_cards = request->device == ZF_CUDA_DEVICE;
    if (on_cards && gpus < (launched > 1 ? 1 : zf_max(request->ranks, 1)))
        return zf_refuse(error, "each rank needs a GPU, and NVIDIA's management library lists %d",
                         (int)gpus);
    if (request->ranks == 0)
        request->ranks = launched > 1 ? launched : on_cards ? gpus : CPU_RANKS;
    return true;
}

json_t *zf_measure_collectives(zf_fixture_request request, zf_console *console, zf_error *error) {
    survey self = {.request = request, .console = console};
    int launched = zf_launched_ranks();
    if (!zf_machine_detect(&self.machine, console, error) || !settle(&self, launched, error))
        return NULL;
    if (self.request.ranks == 1)
        return not_available(&self, "there is only one GPU");
    json_t *document =
        launched > 1 ? run_ranks(&self, error) : zf_run_in_subprocess(run_ranks, &self, error);
    /* That is how a build or a machine without NCCL or CUDA refuses. */
    if (!document && error->status == ZF_BAD_INPUT && *error->message)
        return not_available(&self, error->message);
    return document;
}

void zf_print_collectives(FILE *stream, const json_t *document) {
    // clang-format off
    static const zf_column columns[] = {
        {"collective", "collective", ZF_SHOW_TEXT, NULL},
        {"size_bytes", "size", ZF_SHOW_BYTES, NULL},
        {"seconds", "time", ZF_SHOW_MICRO, "microseconds for one, on the slowest rank"},
        {"bytes_per_second", "GB/s", ZF_SHOW_GIGA, "the size, which is of all shares, over the time"},
        {"bus_bytes_per_second", "bus", ZF_SHOW_GIGA, "the GB/s that this asks of each rank's link"},
    };
    // clang-format on
    fprintf(stream, "Collectives over %s; ranks: %.0f; device: %s\n",
            zf_text_at(document, "library"), zf_number_at(document, "ranks"),
            zf_text_at(document, "device"));
    zf_print_rows(stream, json_object_get(document, "exchanges"), columns, ZF_COUNT(columns));
}
