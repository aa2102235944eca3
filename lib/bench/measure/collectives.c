/* Starts ranks, joins their devices, and times what they exchange: over NCCL, or on CPUs over MPI.
 */
#include <math.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/memory.h"
#include "bench/measure/apart.h"
#include "bench/measure/exchanges.h"
#include "bench/measure/measure.h"
#include "device/cuda.h"
#include "dist/cpu_collectives.h"
#include "dist/ranks.h"
#include "machine/machine.h"
#include "train/seat.h"

enum { CPU_RANKS = 2 };

typedef struct {
    zf_rig_request request; /* with the device and the ranks settled */
    zf_console *console;
    zf_machine machine;
    bool falls_back;  /* on the CPU */
    json_t *document; /* the outcome, on the first rank */
    zf_error failure;
} survey;

static json_t *new_document(const survey *self) {
    json_t *document = zf_document_new("collectives");
    bool on_cards = self->request.device == ZF_CUDA_DEVICE;
    json_object_update_new(
        document, json_pack("{ss ss sI s[] sn s[]}", "device", on_cards ? "cuda" : "cpu", "library",
                            on_cards ? "NCCL" : "MPI", "ranks", self->request.ranks, "exchanges",
                            "peer_bytes_per_second", "warnings"));
    return document;
}

static json_t *not_available(const survey *self, const char *reason) {
    json_t *document = new_document(self);
    zf_row_lacks(zf_add_row(json_object_get(document, "exchanges"), json_object()), "%s", reason);
    return document;
}

static zf_collectives *join_devices(const zf_rig *rig, zf_group *group, zf_error *error) {
    if (!rig->device->card)
        return zf_cpu_collectives_open(rig->pool, group);
    if (!zf_seat_check_cards(group, rig->device, error))
        return NULL;
    zf_collectives *collectives = zf_cuda_collectives_join(rig->device, group, error);
    if (zf_group_agree(group, collectives != NULL, error))
        return collectives;
    if (collectives)
        collectives->close(collectives);
    return NULL;
}

/* The all-reduces come first, the largest last. */
static double peer_rate(const json_t *rows) {
    const json_t *row = json_array_get(rows, json_array_size(rows) / ZF_COLLECTIVE_KINDS - 1);
    return zf_row_is_ok(row) ? zf_number_at(row, "bus_bytes_per_second") : NAN;
}

static json_t *measure_group(const survey *self, zf_rig *rig, zf_group *group, zf_error *error) {
    zf_collectives *collectives = join_devices(rig, group, error);
    if (!collectives)
        return NULL;
    zf_dtype type = self->request.precision;
    if (type == ZF_BF16 && !zf_group_min(group, rig->device->has_bf16))
        type = ZF_FP16;
    json_t *document = new_document(self), *rows = json_object_get(document, "exchanges");
    json_object_set_new(document, "precision", json_string(zf_dtype_name(type)));
    bool done = zf_time_exchanges(rig, group, collectives, type, rows, error);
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
    zf_rig_request request = self->request;
    request.threads = zf_max(
        (request.threads ? request.threads : self->machine.cores) / zf_group_local_ranks(group), 1);
    request.card = zf_group_local_rank(group);
    if (self->falls_back)
        zf_console_note(console, "measuring the CPU device: there is no usable GPU");
    FILE *results = zf_divert_stdout();
    zf_rig rig = {0};
    zf_error failure = {0};
    bool is_open = zf_rig_open(&rig, request, console, &failure);
    json_t *document = zf_group_agree(group, is_open, &failure) && is_open
                           ? measure_group(self, &rig, group, &failure)
                           : NULL;
    zf_rig_close(&rig);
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
    zf_rig_request *request = &self->request;
    int64_t gpus = self->machine.gpu_count;
    self->falls_back = request->device == ZF_ANY_DEVICE && gpus == 0;
    if (self->falls_back) {
        zf_error_set(error, ZF_BAD_INPUT, "NVIDIA's management library lists no GPU");
        if (!zf_may_fall_back(NULL, error))
            return false;
    }
    if (request->device == ZF_ANY_DEVICE)
        request->device = gpus > 0 ? ZF_CUDA_DEVICE : ZF_CPU_DEVICE;
    if (launched > 1 && request->ranks > 0 && request->ranks != launched)
        return zf_fail(error, ZF_BAD_INPUT, "--gpus is %d, but %d ranks were started; leave it out",
                       (int)request->ranks, launched);
    bool on_cards = request->device == ZF_CUDA_DEVICE;
    if (on_cards && gpus < (launched > 1 ? 1 : zf_max(request->ranks, 1)))
        return zf_fail(error, ZF_BAD_INPUT,
                       "each rank needs a GPU, and NVIDIA's management library lists %d",
                       (int)gpus);
    if (request->ranks == 0)
        request->ranks = launched > 1 ? launched : on_cards ? gpus : CPU_RANKS;
    return true;
}

json_t *zf_measure_collectives(zf_rig_request request, zf_console *console, zf_error *error) {
    survey self = {.request = request, .console = console};
    int launched = zf_launched_ranks();
    if (!zf_machine_detect(&self.machine, console, error) || !settle(&self, launched, error))
        return NULL;
    if (self.request.ranks == 1)
        return not_available(&self, "there is only one GPU");
    json_t *document =
        launched > 1 ? run_ranks(&self, error) : zf_measure_apart(run_ranks, &self, error);
    /* That is how a build or a machine without MPI, NCCL or CUDA refuses. */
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
