#include "bench/measure/fixture.h"

#include "base/json.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/units.h"
#include "device/cuda.h"

static bool open_device(zf_fixture *fixture, zf_error *error) {
    zf_device_choice choice = fixture->request.device;
    if (choice != ZF_CPU_DEVICE &&
        (fixture->device =
             zf_cuda_device_open(fixture->host, fixture->request.card, fixture->console, error)))
        return true;
    if (choice == ZF_CUDA_DEVICE || (choice == ZF_ANY_DEVICE && !zf_may_fall_back(NULL, error)))
        return false;
    if (choice == ZF_ANY_DEVICE)
        zf_console_note(fixture->console, "measuring the CPU device: %s", error->message);
    fixture->pool = zf_pool_start(fixture->host, fixture->threads, 0, error);
    fixture->device =
        fixture->pool ? zf_cpu_device_open(fixture->host, fixture->pool, fixture->isa) : NULL;
    return fixture->device != NULL;
}

bool zf_fixture_open(zf_fixture *fixture, zf_fixture_request request, zf_console *console,
                     zf_error *error) {
    *fixture = (zf_fixture){request, console, zf_host_open(error), .isa = zf_best_isa()};
    if (!fixture->host || !(fixture->topology = zf_topology_open(error)))
        return false;
    fixture->threads = request.threads > 0 ? request.threads : zf_host_cores(fixture->host);
    return open_device(fixture, error);
}

void zf_fixture_close(zf_fixture *fixture) {
    zf_console_clear(fixture->console);
    if (fixture->device)
        fixture->device->close(fixture->device);
    zf_pool_stop(fixture->pool);
    zf_topology_close(fixture->topology);
    zf_host_close(fixture->host);
}

json_t *zf_fixture_document(const zf_fixture *fixture, const char *name) {
    json_t *document = zf_document_new(name);
    zf_set_members(document, "{ss ss? s[]}", "device", fixture->device->name, "gpu",
                   fixture->device->card, "warnings");
    return document;
}

zf_device_phrase zf_device_words(const json_t *document) {
    zf_device_phrase phrase;
    const char *card = zf_text_at(document, "gpu");
    snprintf(phrase.text, sizeof phrase.text, "the %s", *card ? card : "CPU device");
    return phrase;
}

int64_t zf_fixture_size(const zf_fixture *fixture, int64_t least_bytes, int64_t caches) {
    if (fixture->request.size_bytes > 0)
        return fixture->request.size_bytes;
    int64_t wanted = zf_max(least_bytes, caches * zf_topology_cache_bytes(fixture->topology));
    int64_t room = zf_host_available_bytes(fixture->host) / 6;
    return zf_max(zf_min(wanted, room) >> 20, 1) << 20;
}

bool zf_lacks_room(int64_t bytes, const char *place, zf_error *error) {
    return zf_fail(error, ZF_NO_FIT, "cannot have %s of %s memory; measure with a smaller size",
                   zf_show_bytes(bytes).text, place);
}

bool zf_check_room(const zf_host *host, int64_t bytes, zf_error *error) {
    return bytes <= zf_host_available_bytes(host) || zf_lacks_room(bytes, "host", error);
}

/* Host memory counts as available until it is written, so what was taken is added up here. */
void *zf_buffers_take(zf_buffers *buffers, int64_t bytes, bool pinned) {
    zf_device *device = buffers->fixture->device;
    bool is_on_host = pinned || !device->card;
    ZF_REQUIRE(buffers->count < ZF_COUNT(buffers->taken));
    buffers->host_bytes = zf_add(buffers->host_bytes, is_on_host ? bytes : 0);
    if (buffers->failure.status != ZF_OK ||
        !zf_check_room(buffers->fixture->host, buffers->host_bytes, &buffers->failure))
        return NULL;
    void *memory = device->allocate(device, bytes, pinned);
    if (!memory) {
        if (device->check(device, &buffers->failure))
            zf_lacks_room(bytes, is_on_host ? "host" : "device", &buffers->failure);
        return NULL;
    }
    buffers->taken[buffers->count].memory = memory;
    buffers->taken[buffers->count].bytes = bytes;
    buffers->taken[buffers->count++].is_pinned = pinned;
    return memory;
}

bool zf_buffers_check(const zf_buffers *buffers, zf_error *error) {
    if (buffers->failure.status != ZF_OK)
        *error = buffers->failure;
    return buffers->failure.status == ZF_OK;
}

void zf_buffers_release(zf_buffers *buffers) {
    zf_device *device = buffers->fixture->device;
    for (int64_t i = 0; i < buffers->count; i++)
        device->release(device, buffers->taken[i].memory, buffers->taken[i].bytes,
                        buffers->taken[i].is_pinned);
}

void zf_upload_now(zf_device *device, void *to, const void *from, int64_t bytes) {
    device->upload(device, ZF_COMPUTE_STREAM, to, from, bytes);
    device->drain(device, ZF_COMPUTE_STREAM);
}

void zf_download_now(zf_device *device, void *to, const void *from, int64_t bytes) {
    device->download(device, ZF_COMPUTE_STREAM, to, from, bytes);
    device->drain(device, ZF_COMPUTE_STREAM);
}

void zf_launch_now(zf_device *device, const zf_op *op, int64_t times) {
    for (int64_t i = 0; i < times; i++)
        device->launch(device, op);
    device->drain(device, ZF_COMPUTE_STREAM);
}

void zf_write_pattern(void *to, int64_t bytes, uint64_t seed) {
    zf_random random = zf_random_start(seed, 0);
    uint64_t word = zf_random_next(&random), stride = zf_random_next(&random) | 1, *words = to;
    for (int64_t i = 0; i < bytes / 8; i++, word += stride)
        words[i] = word;
}

bool zf_holds_pattern(const void *memory, int64_t bytes, uint64_t seed) {
    zf_random random = zf_random_start(seed, 0);
    uint64_t word = zf_random_next(&random), stride = zf_random_next(&random) | 1, wrong = 0;
    const uint64_t *words = memory;
    for (int64_t i = 0; i < bytes / 8; i++, word += stride)
        wrong |= words[i] ^ word;
    return wrong == 0;
}
