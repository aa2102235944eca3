#include "machine/machine.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "base/members.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "machine/host.h"
#include "machine/nvml.h"

/* CUDA takes an index, or enough of a UUID to tell one card or slice. */
static const zf_machine_gpu *find_gpu(const zf_machine_gpu *all, int64_t count, const char *word) {
    char *end;
    long index = strtol(word, &end, 10);
    if (end != word)
        return index >= 0 && index < count && !all[index].is_slice ? &all[index] : NULL;
    const zf_machine_gpu *found = NULL;
    int64_t matches = 0;
    bool is_uuid = zf_starts_with(word, "GPU-") || zf_starts_with(word, "MIG-");
    for (int64_t i = 0; is_uuid && i < count; i++) {
        if (zf_starts_with(all[i].uuid, word)) {
            found = &all[i];
            matches++;
        }
    }
    return matches == 1 ? found : NULL;
}

static void add_gpu(zf_machine *machine, const zf_machine_gpu *gpu, const char *handle) {
    for (int64_t i = 0; i < machine->gpu_count; i++)
        if (machine->gpus[i].index == gpu->index)
            return;
    if (gpu->total_bytes == 0)
        return;
    zf_machine_gpu *added = &machine->gpus[machine->gpu_count++];
    *added = *gpu;
    snprintf(added->handle, sizeof added->handle, "%s", handle);
}

/* Unless told otherwise, CUDA numbers the fastest card first, and nvidia-smi goes by the bus. */
static bool numbers_may_differ(const zf_machine_gpu *all, int64_t count) {
    const char *order = getenv("CUDA_DEVICE_ORDER");
    for (int64_t i = 1; !(order && strcmp(order, "PCI_BUS_ID") == 0) && i < count; i++)
        if (!all[i].is_slice && strcmp(all[i].name, all[0].name) != 0)
            return true;
    return false;
}

/* As in CUDA, the list ends at the first entry that names no card, and a card that is split
 * stands for its first slice. */
static void add_visible(zf_machine *machine, const zf_machine_gpu *all, int64_t count,
                        const char *visible, zf_console *console) {
    char *list = zf_copy_text(visible), *rest = list;
    for (char *word; (word = strsep(&rest, ","));) {
        word += strspn(word, " ");
        const zf_machine_gpu *gpu = find_gpu(all, count, word);
        if (!gpu && *word && *word != '-')
            zf_console_note(console, "CUDA_VISIBLE_DEVICES: \"%s\" names no GPU here", word);
        if (!gpu)
            break;
        add_gpu(machine, gpu->first_slice > 0 ? &all[gpu->first_slice] : gpu, word);
    }
    free(list);
    if (machine->gpu_count > 0 && !strchr(visible, 'G') && numbers_may_differ(all, count))
        zf_console_note(console, "CUDA may number these unlike cards otherwise than nvidia-smi, "
                                 "which is followed here; set CUDA_DEVICE_ORDER=PCI_BUS_ID");
}

static void detect_gpus(zf_machine *machine, zf_console *console) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    zf_machine_gpu all[ZF_MOST_CARDS];
    int64_t count = visible && !*visible ? 0 : zf_nvml_list(all, console);
    if (visible && count > 0)
        add_visible(machine, all, count, visible, console);
    for (int64_t i = 0; !visible && i < count; i++)
        add_gpu(machine, &all[i], all[i].uuid);
}

bool zf_machine_detect(zf_machine *machine, zf_console *console, zf_error *error) {
    *machine = (zf_machine){0};
    if (gethostname(machine->name, sizeof machine->name - 1) != 0)
        return zf_fail(error, ZF_FAILED, "cannot read this machine's name: %m");
    zf_host *host = zf_host_open(error);
    if (!host)
        return false;
    machine->host_bytes = zf_host_available_bytes(host);
    machine->cores = zf_host_cores(host);
    zf_host_close(host);
    detect_gpus(machine, console);
    return true;
}

static json_t *local_handles(const json_t *placement) {
    char host_name[HOST_NAME_MAX + 1] = "";
    gethostname(host_name, sizeof host_name - 1);
    json_t *handles = json_array();
    ZF_FOR_EACH_ITEM (allocation, placement) {
        const char *node = zf_string_at(allocation, "node");
        if (node && strcmp(node, host_name) == 0)
            json_array_extend(handles, json_object_get(allocation, "cuda_visible_devices"));
    }
    return handles;
}

void zf_machine_take_gpus(const json_t *placement) {
    json_t *handles = local_handles(placement);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    char *list = NULL;
    size_t taken = 0;
    for (const char *handle; (handle = zf_string_in(handles, taken)) &&
                             (!visible || zf_is_listed(handle, visible, ','));
         taken++)
        zf_append(&list, ",", "%s", handle);
    if (list && taken == json_array_size(handles))
        setenv("CUDA_VISIBLE_DEVICES", list, true);
    free(list);
    json_decref(handles);
}

const zf_rates *zf_machine_rates_of(const zf_machine *machine, const zf_catalog *catalog,
                                    const char *name) {
    zf_error ignored;
    const zf_gpu *card = zf_catalog_find(catalog, name, &ignored);
    for (const zf_machine_gpu *gpu = machine->gpus; gpu < machine->gpus + machine->gpu_count; gpu++)
        if (strcmp(gpu->name, name) == 0 ||
            (card && zf_catalog_find(catalog, gpu->name, &ignored) == card))
            return &gpu->measured;
    return NULL;
}

zf_gpu zf_machine_card(const zf_machine_gpu *gpu, const zf_catalog *catalog) {
    zf_error ignored;
    const zf_gpu *known = zf_catalog_find(catalog, gpu->name, &ignored);
    zf_gpu card = known ? *known : (zf_gpu){.name = gpu->name, .aliases = "", .pcie_generation = 4};
    if (gpu->total_bytes > 0)
        zf_gpu_resize(&card, gpu->total_bytes);
    if (gpu->capability > 0)
        card.capability = gpu->capability;
    if (gpu->pcie_generation > 0)
        card.pcie_generation = gpu->pcie_generation;
    /* Half the lanes carry what the generation before did. */
    for (int lanes = gpu->pcie_lanes; lanes > 0 && lanes < 16; lanes *= 2)
        card.pcie_generation--;
    if (gpu->lacks_nvlink)
        card.nvlink_gpus = 0;
    card.is_slice = gpu->is_slice;
    card.is_unified = gpu->is_unified;
    card.measured = gpu->measured;
    return card;
}

/* Reading a zf.machine/1 document */

/* The least rate catches a figure that was written in GB/s or TFLOP/s. */
#define RATE(member)                                                                               \
    { #member, ZF_MEMBER_REAL, offsetof(part, rates.member), 1e6, 1e18, false }
#define AT(member) .offset = offsetof(part, member)

/* The document, its host or one of its devices. */
typedef struct {
    const char *name;
    json_t *host, *devices;
    int64_t memory_bytes, cores;
    double capability;
    zf_rates rates;
} part;

static const zf_member MACHINE_KEYS[] = {
    {"name", ZF_MEMBER_TEXT, AT(name)},
    {"host", ZF_MEMBER_VALUE, AT(host)},
    {"devices", ZF_MEMBER_VALUE, AT(devices)},
};

static const zf_member HOST_KEYS[] = {
    {"memory_bytes", ZF_MEMBER_BYTES, AT(memory_bytes), .minimum = 0x1p24},
    {"cores", ZF_MEMBER_INTEGER, AT(cores), 1, 0x1p20},
    RATE(optimizer_bytes_per_second),
};

static const zf_member DEVICE_KEYS[] = {
    {"name", ZF_MEMBER_TEXT, AT(name), .is_required = true},
    {"memory_bytes", ZF_MEMBER_BYTES, AT(memory_bytes), .minimum = 0x1p24},
    {"compute_capability", ZF_MEMBER_REAL, AT(capability), 1, 50},
    RATE(gemm_flops_per_second),
    RATE(fp32_gemm_flops_per_second),
    RATE(memory_bytes_per_second),
    RATE(link_bytes_per_second),
    RATE(peer_bytes_per_second),
};

static bool add_device(const json_t *mapping, zf_machine *machine, zf_error *error) {
    part device = {.rates.optimizer_bytes_per_second = machine->cpu.optimizer_bytes_per_second};
    if (!zf_members_read(mapping, DEVICE_KEYS, ZF_COUNT(DEVICE_KEYS), &device, error))
        return false;
    if (strcmp(device.name, "cpu") == 0) {
        machine->cpu = device.rates;
        return true;
    }
    if (machine->gpu_count == ZF_MOST_CARDS || strlen(device.name) >= ZF_CARD_TEXT_BYTES)
        return zf_refuse(error, "a machine may have %d GPUs, with names under %d bytes",
                         ZF_MOST_CARDS, ZF_CARD_TEXT_BYTES);
    zf_machine_gpu *gpu = &machine->gpus[machine->gpu_count];
    *gpu = (zf_machine_gpu){.index = machine->gpu_count++,
                            .total_bytes = device.memory_bytes,
                            .free_bytes = device.memory_bytes,
                            .capability = (int)lround(device.capability * 10),
                            .measured = device.rates};
    snprintf(gpu->name, sizeof gpu->name, "%s", device.name);
    return true;
}

static bool take_document(const json_t *document, zf_machine *machine, zf_error *error) {
    part read = {.name = "machine"};
    if (!zf_members_read(document, MACHINE_KEYS, ZF_COUNT(MACHINE_KEYS), &read, error))
        return false;
    if (read.host && !zf_members_read(read.host, HOST_KEYS, ZF_COUNT(HOST_KEYS), &read, error))
        return zf_fail_in(error, "host");
    if (read.devices && !json_is_array(read.devices))
        return zf_refuse(error, "devices: expected a list, found %s",
                         zf_json_show(read.devices).text);
    *machine =
        (zf_machine){.host_bytes = read.memory_bytes, .cores = read.cores, .cpu = read.rates};
    if (snprintf(machine->name, sizeof machine->name, "%s", read.name) >= (int)sizeof machine->name)
        return zf_refuse(error, "name: is too long for a host's; shorten it");
    for (size_t i = 0; i < json_array_size(read.devices); i++)
        if (!add_device(json_array_get(read.devices, i), machine, error))
            return zf_fail_in(error, "devices[%zu]", i);
    return true;
}

bool zf_machine_read(const char *path, zf_machine *machine, zf_error *error) {
    json_t *document = zf_document_read(path, "machine", error);
    bool read = document && (take_document(document, machine, error) ||
                             zf_fail_in(error, "%s", zf_path_shown(path)));
    json_decref(document);
    return read;
}
