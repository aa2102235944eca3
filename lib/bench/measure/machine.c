/* Every measurement, summed up as the zf.machine/1 document of zf-hardware(5). */
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/units.h"
#include "bench/measure/measure.h"
#include "bench/measure/subprocess.h"
#include "dist/launcher.h"
#include "machine/machine.h"

typedef struct {
    zf_fixture_request request;
    zf_console *console;
    zf_machine machine;
    const zf_machine_gpu *gpu; /* the one being measured; NULL for the CPU device */
    int64_t measured_gpus;
    json_t *document;
} survey;

/* The first row of a list that has this text under this key, if it was measured. */
static const json_t *find_row(const json_t *document, const char *list, const char *key,
                              const char *text) {
    const json_t *rows = json_object_get(document, list);
    ZF_FOR_EACH_ITEM (row, rows)
        if (strcmp(zf_text_at(row, key), text) == 0)
            return zf_row_is_ok(row) ? row : NULL;
    return NULL;
}

/* What was not measured is left out, so that the planner falls back on the catalog. */
static void take_rate(json_t *to, const char *key, const json_t *from, const char *from_key) {
    if (zf_number_at(from, from_key) > 0)
        json_object_set(to, key, json_object_get(from, from_key));
}

static void take_warnings(const survey *self, const char *name, const json_t *measured) {
    const json_t *warnings = json_object_get(measured, "warnings");
    ZF_FOR_EACH_TEXT (warning, warnings)
        zf_warn(self->document, "%s: %s", name, warning);
}

/* With the threads that a run has for it. */
static bool add_host(const survey *self, zf_error *error) {
    zf_fixture_request request = self->request;
    request.device = ZF_CPU_DEVICE;
    request.precision = ZF_BF16;
    request.threads =
        zf_max((request.threads ? request.threads : self->machine.cores) - self->measured_gpus, 1);
    zf_fixture fixture;
    json_t *passes = zf_fixture_open(&fixture, request, self->console, error)
                         ? zf_measure_host(&fixture, error)
                         : NULL;
    if (passes) {
        json_t *host = json_object_get(self->document, "host");
        take_rate(host, "optimizer_bytes_per_second", find_row(passes, "passes", "pass", "exact"),
                  "bytes_per_second");
        json_object_set_new(host, "topology", zf_topology_describe(fixture.topology));
        json_object_set_new(host, "measured", json_pack("{so}", "host", passes));
        take_warnings(self, "host", passes);
    }
    zf_fixture_close(&fixture);
    return passes != NULL;
}

static json_t *measure_device(const void *context, zf_error *error) {
    const survey *self = context;
    zf_fixture_request request = self->request;
    request.device = self->gpu ? ZF_CUDA_DEVICE : ZF_CPU_DEVICE;
    if (self->gpu)
        setenv("CUDA_VISIBLE_DEVICES", self->gpu->uuid, true);
    zf_fixture fixture;
    json_t *device = zf_fixture_open(&fixture, request, self->console, error)
                         ? zf_measure_device(&fixture, error)
                         : NULL;
    json_t *link = device ? zf_measure_link(&fixture, error) : NULL;
    zf_fixture_close(&fixture);
    if (link)
        return json_pack("{so so}", "device", device, "link", link);
    json_decref(device);
    return NULL;
}

static void take_device_rates(const survey *self, json_t *entry, json_t *measured) {
    const json_t *device = json_object_get(measured, "device"),
                 *link = json_object_get(measured, "link");
    const json_t *narrow = find_row(device, "products", "precision", "bf16");
    take_rate(entry, "gemm_flops_per_second",
              narrow ? narrow : find_row(device, "products", "precision", "fp16"),
              "flops_per_second");
    take_rate(entry, "fp32_gemm_flops_per_second",
              find_row(device, "products", "precision", "fp32"), "flops_per_second");
    take_rate(entry, "memory_bytes_per_second", find_row(device, "memory", "status", "ok"),
              "bytes_per_second");
    take_rate(entry, "link_bytes_per_second", link, "link_bytes_per_second");
    json_object_set_new(entry, "measured", measured);
    take_warnings(self, zf_text_at(entry, "name"), link);
}

static json_t *add_entry(const survey *self, json_t *entry) {
    json_array_append_new(json_object_get(self->document, "devices"), entry);
    return entry;
}

/* A card that cannot be measured, as one that is full, is still the machine's. */
static bool add_gpus(survey *self, zf_error *error) {
    for (int64_t i = 0; i < self->machine.gpu_count; i++) {
        const zf_machine_gpu *gpu = self->gpu = &self->machine.gpus[i];
        json_t *entry = add_entry(self, json_pack("{ss sI sf}", "name", gpu->name, "memory_bytes",
                                                  gpu->total_bytes, "compute_capability",
                                                  gpu->capability / 10.0));
        json_t *measured = zf_run_in_subprocess(measure_device, self, error);
        if (measured)
            take_device_rates(self, entry, measured);
        else if (self->request.device == ZF_CUDA_DEVICE || error->status == ZF_FAILED)
            return zf_fail_in(error, "GPU %d", (int)gpu->index);
        else
            zf_warn(self->document, "%s: not measured: %s", gpu->name, error->message);
        self->measured_gpus += measured != NULL;
    }
    self->gpu = NULL;
    return true;
}

/* If there are GPUs, `error` tells why the last was not measured. */
static bool add_cpu(const survey *self, zf_error *error) {
    if (self->machine.gpu_count == 0)
        zf_refuse(error, "NVIDIA's management library lists no GPU");
    if (self->request.device == ZF_CUDA_DEVICE)
        return zf_fail_in(error, "--device cuda");
    if (self->request.device == ZF_ANY_DEVICE) {
        if (!zf_may_fall_back(NULL, error))
            return false;
        zf_console_note(self->console, "measuring the CPU device: there is no usable GPU");
    }
    json_t *measured = measure_device(self, error);
    if (measured)
        take_device_rates(self, add_entry(self, json_pack("{ss}", "name", "cpu")), measured);
    return measured != NULL;
}

/* With --gpus, also among ranks on the CPU. */
static bool add_peers(const survey *self, zf_error *error) {
    zf_fixture_request request = self->request;
    request.device = self->measured_gpus > 0 ? ZF_CUDA_DEVICE : ZF_CPU_DEVICE;
    if (request.ranks == 0 &&
        (self->measured_gpus < 2 || self->measured_gpus < self->machine.gpu_count))
        return true;
    json_t *measured = zf_measure_collectives(request, self->console, error);
    if (!measured)
        return false;
    const json_t *devices = json_object_get(self->document, "devices");
    ZF_FOR_EACH_ITEM (device, devices)
        if (json_object_get(device, "measured"))
            take_rate(device, "peer_bytes_per_second", measured, "peer_bytes_per_second");
    json_object_set_new(json_object_get(json_object_get(self->document, "host"), "measured"),
                        "collectives", measured);
    return true;
}

static bool take_survey(survey *self, zf_error *error) {
    if (zf_launched_ranks() > 1)
        return zf_refuse(error, "several ranks would disturb each other; start one task");
    if (!zf_machine_detect(&self->machine, self->console, error))
        return false;
    if (self->request.device == ZF_CPU_DEVICE)
        self->machine.gpu_count = 0;
    zf_set_members(self->document, "{ss s{sI sI} s[] s[]}", "name", self->machine.name, "host",
                   "memory_bytes", self->machine.host_bytes, "cores", self->machine.cores,
                   "devices", "warnings");
    return add_gpus(self, error) && (self->measured_gpus > 0 || add_cpu(self, error)) &&
           add_host(self, error) && add_peers(self, error);
}

json_t *zf_measure_machine(zf_fixture_request request, zf_console *console, zf_error *error) {
    survey self = {.request = request, .console = console, .document = zf_document_new("machine")};
    if (take_survey(&self, error))
        return self.document;
    json_decref(self.document);
    return NULL;
}

void zf_print_machine(FILE *stream, const json_t *document) {
    // clang-format off
    static const zf_column columns[] = {
        {"name", "device", ZF_SHOW_TEXT, NULL},
        {"gemm_flops_per_second", "16-bit", ZF_SHOW_GIGA, "GFLOP/s of a large layer's products"},
        {"fp32_gemm_flops_per_second", "fp32", ZF_SHOW_GIGA, "the same in fp32"},
        {"memory_bytes_per_second", "memory", ZF_SHOW_GIGA, "GB/s read and written by a kernel"},
        {"link_bytes_per_second", "link", ZF_SHOW_GIGA, "GB/s to or from the host, the slower"},
        {"peer_bytes_per_second", "peers", ZF_SHOW_GIGA, "an all-reduce's bus bandwidth, in GB/s"},
    };
    // clang-format on
    const json_t *host = json_object_get(document, "host"),
                 *topology = json_object_get(host, "topology");
    fprintf(
        stream,
        "%s: %s\ncores: %.0f; NUMA nodes: %zu; available memory: %s; host optimizer: %.2f GB/s\n",
        zf_text_at(document, "name"), zf_text_at(topology, "cpu"), zf_number_at(host, "cores"),
        json_array_size(json_object_get(topology, "numa_nodes")),
        zf_show_bytes((int64_t)zf_number_at(host, "memory_bytes")).text,
        zf_number_at(host, "optimizer_bytes_per_second") / 1e9);
    zf_print_rows(stream, json_object_get(document, "devices"), columns, ZF_COUNT(columns));
    zf_print_warnings(stream, document);
    fprintf(
        stream,
        "\nTo plan with these: zf-bench machine >machine.json; zf-plan --machine machine.json\n");
}
