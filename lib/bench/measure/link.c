/* Copies between the host and the device, under each condition that changes their rate. */
#include <math.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/units.h"
#include "bench/measure/measure.h"
#include "bench/measure/optimizer.h"
#include "bench/measure/timing.h"
#include "device/cuda.h"

/* Timed copies, whose bytes are checked. */

/* Uploads go from `sent` to `arrived`, and downloads from `kept` to `received`. */
typedef struct {
    zf_fixture *fixture;
    void *sent, *received; /* on the host */
    void *arrived, *kept;  /* on the device */
    int64_t bytes;         /* of one copy: a multiple of 8 */
} copy_buffers;

typedef struct {
    const char *key, *words;
    bool uploads, downloads, waits_for_each;
} copy_mode;

static const copy_mode STREAMED[] = {
    {"upload_bytes_per_second", "an upload", true, false, false},
    {"download_bytes_per_second", "a download", false, true, false},
    {"both_bytes_per_second", "a copy beside one in the other direction", true, true, false},
};

static const copy_mode AWAITED[] = {
    {"upload_seconds", "an upload", true, false, true},
    {"download_seconds", "a download", false, true, true},
};

typedef struct {
    const copy_buffers *copies;
    const copy_mode *how;
} timed_copy;

static void copy(const void *context, int64_t times) {
    const timed_copy *it = context;
    const copy_buffers *copies = it->copies;
    zf_device *device = copies->fixture->device;
    for (int64_t left = times; left > 0; left--) {
        bool waits = it->how->waits_for_each || left == 1;
        if (it->how->uploads)
            device->upload(device, ZF_UPLOAD_STREAM, copies->arrived, copies->sent, copies->bytes);
        if (it->how->downloads)
            device->download(device, ZF_DOWNLOAD_STREAM, copies->received, copies->kept,
                             copies->bytes);
        if (waits && it->how->uploads)
            device->drain(device, ZF_UPLOAD_STREAM);
        if (waits && it->how->downloads)
            device->drain(device, ZF_DOWNLOAD_STREAM);
    }
}

enum { STALE_SEED, UPLOAD_SEED, DOWNLOAD_SEED };

/* Both destinations start out wrong, so that a copy that does nothing is caught. */
static void write_patterns(const copy_buffers *copies) {
    zf_device *device = copies->fixture->device;
    zf_write_pattern(copies->received, copies->bytes, STALE_SEED);
    zf_upload_now(device, copies->arrived, copies->received, copies->bytes);
    zf_write_pattern(copies->sent, copies->bytes, DOWNLOAD_SEED);
    zf_upload_now(device, copies->kept, copies->sent, copies->bytes);
    zf_write_pattern(copies->sent, copies->bytes, UPLOAD_SEED);
}

static bool arrived_whole(const copy_buffers *copies, const copy_mode *how) {
    if (how->downloads && !zf_holds_pattern(copies->received, copies->bytes, DOWNLOAD_SEED))
        return false;
    if (!how->uploads)
        return true;
    zf_download_now(copies->fixture->device, copies->received, copies->arrived, copies->bytes);
    return zf_holds_pattern(copies->received, copies->bytes, UPLOAD_SEED);
}

static void time_modes(const copy_buffers *copies, const copy_mode *manners, int64_t count,
                       json_t *row) {
    zf_device *device = copies->fixture->device;
    for (const copy_mode *how = manners; how < manners + count && zf_row_is_ok(row); how++) {
        write_patterns(copies);
        double seconds =
            zf_time_trial((zf_timed_trial){.run = copy, .context = &(timed_copy){copies, how}},
                          copies->fixture->request.seconds);
        double bytes = (double)copies->bytes * (how->uploads + how->downloads);
        bool is_whole = arrived_whole(copies, how);
        zf_error error;
        if (!device->check(device, &error))
            zf_row_fails(row, "%s", error.message);
        else if (!is_whole)
            zf_row_fails(row, "%s of %s arrived with wrong bytes", how->words,
                         zf_show_bytes(copies->bytes).text);
        else
            zf_set_number(row, how->key, how->waits_for_each ? seconds : bytes / seconds);
    }
}

/* Gives the row the rates of each direction, and of both at once; or fails it. */
static void time_copies(const copy_buffers *copies, json_t *row) {
    time_modes(copies, STREAMED, ZF_COUNT(STREAMED), row);
}

/* The same for the time from issuing one copy to knowing that it is over. */
static void time_round_trips(const copy_buffers *copies, json_t *row) {
    time_modes(copies, AWAITED, ZF_COUNT(AWAITED), row);
}

/* Where a card sits: its PCIe link and its NUMA node, and what is wrong with them. */

/* Headers and acknowledgements leave a sound link about 80% of its raw rate, with large copies. */
static const double sound_fraction = 0.5;
enum { LARGE_COPY_BYTES = 16 << 20, MOST_QUEUED = 256 };

static zf_pcie read_under_load(const copy_buffers *copies, zf_pci_address address, double rate) {
    zf_device *device = copies->fixture->device;
    double times =
        fmin(1 + copies->fixture->request.seconds * rate / (double)copies->bytes, MOST_QUEUED);
    for (int i = 0; i < (int)times; i++)
        device->upload(device, ZF_UPLOAD_STREAM, copies->arrived, copies->sent, copies->bytes);
    zf_pcie pcie = zf_pcie_read(copies->fixture->topology, address);
    device->drain(device, ZF_UPLOAD_STREAM);
    return pcie;
}

static json_t *describe_link(zf_pcie_link link) {
    return json_pack("{so? so?}", "generation",
                     link.generation ? json_integer(link.generation) : NULL, "lanes",
                     link.lanes ? json_integer(link.lanes) : NULL);
}

static zf_shown show_link(zf_pcie_link link) {
    zf_shown shown = {"unknown"};
    if (link.generation && link.lanes)
        snprintf(shown.text, sizeof shown.text, "PCIe %d.0 x%d", link.generation, link.lanes);
    return shown;
}

static bool is_slower(zf_pcie_link link, zf_pcie_link other) {
    double rate = zf_pcie_bytes_per_second(link);
    return rate > 0 && rate < zf_pcie_bytes_per_second(other);
}

static void warn_of_link(json_t *document, const zf_pcie *pcie, zf_pci_address card) {
    zf_shown now = show_link(pcie->now), most = show_link(pcie->card);
    if (!is_slower(pcie->now, pcie->card))
        return;
    if (strcmp(pcie->slowest.text, card.text) != 0)
        zf_warn(document,
                "the link is degraded: the card can do %s, but hangs on a bridge (%s) that "
                "has %s; move it to a slot with lanes from the processor",
                most.text, pcie->slowest.text, now.text);
    else if (zf_pcie_bytes_per_second(pcie->slot) > 0 && !is_slower(pcie->now, pcie->slot))
        zf_warn(document,
                "the link is degraded: the card can do %s, but its slot only %s; move it "
                "to a faster slot",
                most.text, now.text);
    else
        zf_warn(document,
                "the link is degraded: the card can do %s, but runs at %s under load; check "
                "its seating, any riser, and how the firmware shares out the lanes",
                most.text, now.text);
}

/* A virtual machine may report a link that the copies have just outrun. */
static void judge_link(json_t *document, const zf_pcie *pcie, zf_pci_address card, double rate) {
    double raw = zf_pcie_bytes_per_second(pcie->now);
    if (raw > 0 && rate > raw) {
        zf_warn(document,
                "copies ran faster than the reported %s allows, so that is not the real link",
                show_link(pcie->now).text);
        return;
    }
    warn_of_link(document, pcie, card);
    if (rate > 0 && rate < sound_fraction * raw)
        zf_warn(document,
                "copies reach only %.0f%% of the %.1f GB/s of %s; look for other users of "
                "the link, an IOMMU, or slow host memory",
                100 * rate / raw, raw / 1e9, show_link(pcie->now).text);
}

/* Gives a zf.link/1 document, whose copies have been timed, its "pcie" and the warnings about it.
 * The link is read while these copies run. */
static void inspect_slot(const copy_buffers *copies, json_t *document) {
    zf_cuda_location location = zf_cuda_location_of(copies->fixture->device);
    zf_pci_address card;
    snprintf(card.text, sizeof card.text, "%s", location.pci_address);
    double rate = zf_number_at(document, "link_bytes_per_second");
    zf_pcie pcie = read_under_load(copies, card, rate);
    json_object_set_new(document, "pcie",
                        json_pack("{ss so? so so so}", "address", card.text, "numa_node",
                                  location.node == ZF_ANY_NODE ? NULL : json_integer(location.node),
                                  "link", describe_link(pcie.now), "slot", describe_link(pcie.slot),
                                  "card", describe_link(pcie.card)));
    judge_link(document, &pcie, card, copies->bytes >= LARGE_COPY_BYTES ? rate : 0);
    if (location.node != ZF_ANY_NODE &&
        !zf_topology_runs_on(copies->fixture->topology, location.node))
        zf_warn(document,
                "the card is on NUMA node %d, which is remote from every core that this "
                "process may use; run under `numactl --cpunodebind=%d`, or ask Slurm for "
                "--gres-flags=enforce-binding",
                location.node, location.node);
}

static zf_shown show_described(const json_t *pcie, const char *key) {
    const json_t *link = json_object_get(pcie, key);
    return show_link(
        (zf_pcie_link){(int)zf_number_at(link, "generation"), (int)zf_number_at(link, "lanes")});
}

static void print_slot(FILE *stream, const json_t *document) {
    const json_t *pcie = json_object_get(document, "pcie");
    if (!json_is_object(pcie))
        return;
    fprintf(stream, "At %s", zf_text_at(pcie, "address"));
    if (json_is_number(json_object_get(pcie, "numa_node")))
        fprintf(stream, " on NUMA node %.0f", zf_number_at(pcie, "numa_node"));
    fprintf(stream, "; its link under load is %s, and the card's maximum is %s\n",
            show_described(pcie, "link").text, show_described(pcie, "card").text);
}

/* The conditions: size, kind of host memory, NUMA node, and a busy host optimizer. */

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
    zf_fixture *fixture;
    copy_buffers copies; /* of the full size, with the memory that a run would use */
    json_t *document, *rows;
} survey;

static json_t *add_row(const survey *self, const char *condition, int64_t bytes) {
    zf_console_progress(self->fixture->console, fmin((double)json_array_size(self->rows) / 9, 1),
                        "link: %s, %s", condition, zf_show_bytes(bytes).text);
    return zf_add_row(self->rows,
                      json_pack("{ss sI}", "condition", condition, "size_bytes", bytes));
}

static bool pins(const survey *self) {
    return !self->fixture->device->card || zf_cuda_location_of(self->fixture->device).pins;
}

static double slower_rate(const json_t *row) {
    return zf_row_is_ok(row) ? fmin(zf_number_at(row, "upload_bytes_per_second"),
                                    zf_number_at(row, "download_bytes_per_second"))
                             : NAN;
}

/* Returns the row of the full size. */
static json_t *time_sizes(const survey *self) {
    copy_buffers copies = self->copies;
    for (int64_t bytes = SMALLEST_BYTES;; bytes = zf_multiply(bytes, SIZE_FACTOR)) {
        copies.bytes = zf_min(bytes, self->copies.bytes);
        json_t *row = add_row(self, pins(self) ? "pinned" : "pageable", copies.bytes);
        time_copies(&copies, row);
        if (copies.bytes == self->copies.bytes)
            return row;
    }
}

/* Pinned or pageable host memory on a NUMA node. Only a GPU can pin, which it does on
 * allocation. */
static void *take_host_memory(const survey *self, int node, bool pinned, int64_t bytes) {
    zf_device *device = self->fixture->device;
    if (bytes > zf_host_available_bytes(self->fixture->host))
        return NULL;
    if (!pinned)
        return zf_host_allocate_on(self->fixture->host, node, bytes);
    int own = zf_cuda_location_of(device).node;
    zf_cuda_pin_on(device, node);
    void *memory = device->allocate(device, bytes, true);
    zf_cuda_pin_on(device, own);
    return memory;
}

static void time_other_memory(const survey *self, int node, bool pinned, json_t *row) {
    copy_buffers copies = self->copies;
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
    else if (node != ZF_ANY_NODE &&
             !zf_topology_holds(self->fixture->topology, node, memory, bytes))
        zf_row_lacks(row, "memory cannot be placed on this node");
    else
        time_copies(&copies, row);
    if (pinned)
        self->fixture->device->release(self->fixture->device, memory, bytes, true);
    else
        zf_host_release(self->fixture->host, memory, bytes);
}

static void time_other_kind(const survey *self) {
    json_t *row = add_row(self, pins(self) ? "pageable" : "pinned", self->copies.bytes);
    if (!self->fixture->device->card) {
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
    const zf_topology *topology = self->fixture->topology;
    int node;
    for (int64_t i = 0; (node = zf_topology_node(topology, i)) != ZF_ANY_NODE; i++) {
        json_t *row = add_row(self, "numa", self->copies.bytes);
        zf_set_integer(row, "numa_node", node);
        if (zf_topology_node(topology, 1) == ZF_ANY_NODE)
            zf_row_lacks(row, "there is no other node to compare it with");
        else
            time_other_memory(self, node, self->fixture->device->card != NULL, row);
    }
}

/* As in a run beside a GPU, the optimizer leaves one core for issuing the copies. */
static void time_beside_optimizer(const survey *self) {
    const zf_fixture *fixture = self->fixture;
    json_t *row = add_row(self, "busy_host", self->copies.bytes);
    zf_optimizer_state state;
    zf_error error;
    zf_load *load = NULL;
    if (zf_optimizer_state_open(&state, fixture->host, ZF_BF16, LOAD_FACTOR * self->copies.bytes,
                                &error))
        load = zf_load_start(&state, zf_max(fixture->threads - 1, 1), fixture->isa, &error);
    if (load) {
        time_copies(&self->copies, row);
        zf_set_number(row, "parameters_per_second", zf_load_stop(load));
    } else {
        zf_row_lacks(row, "%s", error.message);
    }
    zf_optimizer_state_close(&state);
}

static void time_latency(const survey *self) {
    copy_buffers copies = self->copies;
    copies.bytes = WORD_BYTES;
    json_t *rows = json_array();
    json_object_set_new(self->document, "latency", rows);
    time_round_trips(&copies, zf_add_row(rows, json_pack("{sI}", "size_bytes", copies.bytes)));
}

static json_t *take_survey(survey *self) {
    self->document = zf_fixture_document(self->fixture, "link");
    json_object_set_new(self->document, "pcie", json_null());
    json_object_set_new(self->document, "copies", self->rows = json_array());
    zf_set_number(self->document, "link_bytes_per_second", slower_rate(time_sizes(self)));
    if (self->fixture->device->card)
        inspect_slot(&self->copies, self->document);
    time_latency(self);
    time_beside_optimizer(self);
    time_other_kind(self);
    time_nodes(self); /* last, since a failure to pin slows all later uploads */
    return self->document;
}

json_t *zf_measure_link(zf_fixture *fixture, zf_error *error) {
    int64_t bytes =
        zf_max(zf_fixture_size(fixture, LEAST_BYTES, CACHES) / WORD_BYTES, 1) * WORD_BYTES;
    if (fixture->device->card &&
        fixture->request.size_bytes == 0) /* a card copies past the caches */
        bytes = zf_min(bytes, LEAST_BYTES);
    zf_buffers buffers = {.fixture = fixture};
    survey self = {fixture, {.fixture = fixture, .bytes = bytes}, NULL, NULL};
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
    print_slot(stream, document);
    if (!*zf_text_at(document, "gpu"))
        fprintf(stream, "They stay in the host's memory: no PCIe link is measured\n");
    zf_print_rows(stream, json_object_get(document, "copies"), copies, ZF_COUNT(copies));
    zf_print_rows(stream, json_object_get(document, "latency"), latency, ZF_COUNT(latency));
    zf_print_warnings(stream, document);
}
