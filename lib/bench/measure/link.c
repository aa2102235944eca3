/* Copies between the host and the device, under each condition that changes their rate. */
#include <math.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/units.h"
#include "bench/measure/measure.h"
#include "bench/measure/optimizer.h"
#include "bench/measure/slot.h"
#include "device/cuda.h"

enum {
    LEAST_BYTES = 256 << 20,
    CACHES = 2,
    SMALLEST_BYTES = 4096,
    SIZE_FACTOR = 16,
    WORD_BYTES = 8
};

/* The optimizer's state against a copy's size. */
enum { LOAD_FACTOR = 2 };

typedef struct {
    zf_rig *rig;
    zf_copies copies; /* of the full size, with the memory that a run would use */
    json_t *document, *rows;
} survey;

static json_t *add_row(const survey *self, const char *condition, int64_t bytes) {
    zf_console_progress(self->rig->console, fmin((double)json_array_size(self->rows) / 9, 1),
                        "link: %s, %s", condition, zf_show_bytes(bytes).text);
    return zf_add_row(self->rows,
                      json_pack("{ss sI}", "condition", condition, "size_bytes", bytes));
}

static bool pins(const survey *self) {
    return !self->rig->device->card || zf_cuda_seat_of(self->rig->device).pins;
}

static double slower_rate(const json_t *row) {
    return zf_row_is_ok(row) ? fmin(zf_number_at(row, "upload_bytes_per_second"),
                                    zf_number_at(row, "download_bytes_per_second"))
                             : NAN;
}

/* Returns the row of the full size. */
static json_t *time_sizes(const survey *self) {
    zf_copies copies = self->copies;
    for (int64_t bytes = SMALLEST_BYTES;; bytes = zf_multiply(bytes, SIZE_FACTOR)) {
        copies.bytes = zf_min(bytes, self->copies.bytes);
        json_t *row = add_row(self, pins(self) ? "pinned" : "pageable", copies.bytes);
        zf_time_copies(&copies, row);
        if (copies.bytes == self->copies.bytes)
            return row;
    }
}

/* A CPU device's memory is of one kind. A card pins as it allocates. */
static void *take_host_memory(const survey *self, int node, bool pinned, int64_t bytes) {
    zf_device *device = self->rig->device;
    if (bytes > zf_host_available_bytes(self->rig->host))
        return NULL;
    if (!pinned)
        return zf_host_allocate_on(self->rig->host, node, bytes);
    int own = zf_cuda_seat_of(device).node;
    zf_cuda_pin_on(device, node);
    void *memory = device->allocate(device, bytes, true);
    zf_cuda_pin_on(device, own);
    return memory;
}

static void time_other_memory(const survey *self, int node, bool pinned, json_t *row) {
    zf_copies copies = self->copies;
    int64_t bytes = 2 * copies.bytes;
    bool pinned_before = pins(self);
    char *memory = copies.sent = take_host_memory(self, node, pinned, bytes);
    if (!memory) {
        zf_row_lacks(row, "no room for %s more", zf_show_bytes(bytes).text);
        return;
    }
    copies.received = memory + copies.bytes;
    zf_write_pattern(memory, bytes, 0);
    if (pinned_before && !pins(self))
        zf_row_lacks(row, "no more memory can be pinned");
    else if (node != ZF_ANY_NODE && !zf_topology_holds(self->rig->topology, node, memory, bytes))
        zf_row_lacks(row, "memory cannot be placed on this node");
    else
        zf_time_copies(&copies, row);
    if (pinned)
        self->rig->device->release(self->rig->device, memory, bytes, true);
    else
        zf_host_release(self->rig->host, memory, bytes);
}

static void time_other_kind(const survey *self) {
    json_t *row = add_row(self, pins(self) ? "pageable" : "pinned", self->copies.bytes);
    if (!self->rig->device->card) {
        zf_row_lacks(row, "the CPU device has one kind of memory");
    } else if (pins(self)) {
        time_other_memory(self, ZF_ANY_NODE, false, row);
    } else {
        zf_row_lacks(row, "the driver cannot pin this much memory");
        zf_warn(self->document, "host memory cannot be pinned, so a run's copies will be slow, and "
                                "will not overlap with its computing");
    }
}

static void time_nodes(const survey *self) {
    const zf_topology *topology = self->rig->topology;
    int node;
    for (int64_t i = 0; (node = zf_topology_node(topology, i)) != ZF_ANY_NODE; i++) {
        json_t *row = add_row(self, "numa", self->copies.bytes);
        json_object_set_new(row, "numa_node", json_integer(node));
        if (zf_topology_node(topology, 1) == ZF_ANY_NODE)
            zf_row_lacks(row, "there is no other node to compare it with");
        else
            time_other_memory(self, node, self->rig->device->card != NULL, row);
    }
}

/* As in a run beside a GPU, the optimizer leaves one core for issuing the copies. */
static void time_beside_optimizer(const survey *self) {
    const zf_rig *rig = self->rig;
    json_t *row = add_row(self, "busy_host", self->copies.bytes);
    zf_optimizer_state state;
    zf_error error;
    zf_load *load = NULL;
    if (zf_optimizer_state_open(&state, rig->host, ZF_BF16, LOAD_FACTOR * self->copies.bytes,
                                &error))
        load = zf_load_start(&state, zf_max(rig->threads - 1, 1), rig->isa, &error);
    if (load) {
        zf_time_copies(&self->copies, row);
        zf_set_number(row, "parameters_per_second", zf_load_stop(load));
    } else {
        zf_row_lacks(row, "%s", error.message);
    }
    zf_optimizer_state_close(&state);
}

static void time_latency(const survey *self) {
    zf_copies copies = self->copies;
    copies.bytes = WORD_BYTES;
    json_t *rows = json_array();
    json_object_set_new(self->document, "latency", rows);
    zf_time_round_trips(&copies, zf_add_row(rows, json_pack("{sI}", "size_bytes", copies.bytes)));
}

static json_t *take_survey(survey *self) {
    self->document = zf_rig_document(self->rig, "link");
    json_object_set_new(self->document, "pcie", json_null());
    json_object_set_new(self->document, "copies", self->rows = json_array());
    zf_set_number(self->document, "link_bytes_per_second", slower_rate(time_sizes(self)));
    if (self->rig->device->card)
        zf_inspect_slot(&self->copies, self->document);
    time_latency(self);
    time_beside_optimizer(self);
    time_other_kind(self);
    time_nodes(self); /* last, since a failure to pin slows all later uploads */
    return self->document;
}

json_t *zf_measure_link(zf_rig *rig, zf_error *error) {
    int64_t bytes = zf_max(zf_rig_size(rig, LEAST_BYTES, CACHES) / WORD_BYTES, 1) * WORD_BYTES;
    if (rig->device->card && rig->request.size_bytes == 0) /* a card copies past the caches */
        bytes = zf_min(bytes, LEAST_BYTES);
    zf_buffers buffers = {.rig = rig};
    survey self = {rig, {.rig = rig, .bytes = bytes}, NULL, NULL};
    self.copies.arrived = zf_buffers_take(&buffers, bytes, false);
    self.copies.kept = zf_buffers_take(&buffers, bytes, false);
    self.copies.sent = zf_buffers_take(&buffers, bytes, true);
    self.copies.received = zf_buffers_take(&buffers, bytes, true);
    json_t *document = zf_buffers_check(&buffers, error) ? take_survey(&self) : NULL;
    zf_buffers_release(&buffers);
    return document;
}

void zf_print_link(FILE *stream, const json_t *document) {
    // clang-format off
    static const zf_column copies[] = {
        {"condition", "condition", ZF_SHOW_TEXT, NULL},
        {"numa_node", "node", ZF_SHOW_INTEGER, NULL},
        {"size_bytes", "size", ZF_SHOW_BYTES, NULL},
        {"upload_bytes_per_second", "upload", ZF_SHOW_GIGA, "GB/s to the device, in queued copies"},
        {"download_bytes_per_second", "download", ZF_SHOW_GIGA, "GB/s from the device"},
        {"both_bytes_per_second", "both", ZF_SHOW_GIGA, "GB/s of the two at once, added up"},
        {"parameters_per_second", "optimizer", ZF_SHOW_MEGA,
         "millions of parameters that the host updated a second meanwhile"},
    };
    static const zf_column latency[] = {
        {"size_bytes", "latency of", ZF_SHOW_BYTES, NULL},
        {"upload_seconds", "upload", ZF_SHOW_MICRO, "microseconds to issue one and see it end"},
        {"download_seconds", "download", ZF_SHOW_MICRO, "the same from the device"},
    };
    // clang-format on
    fprintf(stream, "Copies between the host and %s\n", zf_device_words(document).text);
    zf_print_slot(stream, document);
    if (!*zf_text_at(document, "gpu"))
        fprintf(stream, "They stay in the host's memory: no PCIe link is measured\n");
    zf_print_rows(stream, json_object_get(document, "copies"), copies, ZF_COUNT(copies));
    zf_print_rows(stream, json_object_get(document, "latency"), latency, ZF_COUNT(latency));
    zf_print_warnings(stream, document);
}
