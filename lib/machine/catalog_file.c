/* The user's additions to the catalog, and corrections of it. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/bounds.h"
#include "base/json.h"
#include "base/members.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "base/yaml.h"
#include "machine/catalog.h"

enum { MOST_ENTRIES = 256 }; /* a name is sought in each */

typedef struct {
    zf_gpu gpu;
    const char *like;
    json_t *aliases;
    int64_t memory_bytes, pcie_generation;
    double capability;
} entry;

#define AT(member) .offset = offsetof(entry, member)

static const zf_member ENTRY_KEYS[] = {
    {"name", ZF_MEMBER_TEXT, AT(gpu.name), .is_required = true},
    {"like", ZF_MEMBER_TEXT, AT(like)},
    {"aliases", ZF_MEMBER_VALUE, AT(aliases)},
    {"memory", ZF_MEMBER_BYTES, AT(memory_bytes), .minimum = 0x1p24},
    {"compute_capability", ZF_MEMBER_REAL, AT(capability), 1, 50},
    {"tensor_tflops", ZF_MEMBER_REAL, AT(gpu.tensor_tflops), 1e-3, 1e6},
    {"matmul_tflops", ZF_MEMBER_REAL, AT(gpu.matmul_tflops), 0, 1e6},
    {"fp32_tflops", ZF_MEMBER_REAL, AT(gpu.fp32_tflops), 1e-3, 1e6},
    {"memory_gb_per_second", ZF_MEMBER_REAL, AT(gpu.memory_gb_per_second), 1, 1e6},
    {"pcie_generation", ZF_MEMBER_INTEGER, AT(pcie_generation), 1, 10},
    {"nvlink_gb_per_second", ZF_MEMBER_REAL, AT(gpu.nvlink_gb_per_second), 0, 1e6},
    {"nvlink_gpus", ZF_MEMBER_INTEGER, AT(gpu.nvlink_gpus), 0, 1024},
};

static bool check_figures(const zf_gpu *gpu, zf_error *error) {
    const struct {
        const char *key;
        bool is_given;
    } figures[] = {{"memory", gpu->memory_mib > 0},
                   {"compute_capability", gpu->capability > 0},
                   {"tensor_tflops", gpu->tensor_tflops > 0},
                   {"fp32_tflops", gpu->fp32_tflops > 0},
                   {"memory_gb_per_second", gpu->memory_gb_per_second > 0},
                   {"pcie_generation", gpu->pcie_generation > 0}};
    for (int64_t i = 0; i < ZF_COUNT(figures); i++)
        if (!figures[i].is_given)
            return zf_fail(error, ZF_BAD_INPUT,
                           "%s: missing. \"%s\" names no one card of the catalog, so it is a new "
                           "one; give its figures, or copy a card's with `like: NAME`",
                           figures[i].key, gpu->name);
    if (gpu->nvlink_gpus > 1 && gpu->nvlink_gb_per_second == 0)
        return zf_fail(
            error, ZF_BAD_INPUT,
            "nvlink_gpus: the card has no nvlink_gb_per_second; give one, or set 0 here");
    return true;
}

/* Lays the keys that the entry has over `gpu`. */
static bool take_figures(const json_t *mapping, zf_gpu *gpu, zf_error *error) {
    entry read = {.gpu = *gpu, .pcie_generation = gpu->pcie_generation};
    /* A rate that was measured on the old card says nothing of one with another peak. */
    if (json_object_get(mapping, "tensor_tflops"))
        read.gpu.matmul_tflops = 0;
    if (!zf_members_read(mapping, ENTRY_KEYS, ZF_COUNT(ENTRY_KEYS), &read, error))
        return false;
    read.gpu.name = gpu->name;
    read.gpu.pcie_generation = (int)read.pcie_generation;
    if (read.capability > 0)
        read.gpu.capability = (int)lround(read.capability * 10);
    if (read.memory_bytes > 0)
        zf_gpu_resize(&read.gpu, read.memory_bytes);
    if (!json_object_get(mapping, "nvlink_gpus") && read.gpu.nvlink_gb_per_second == 0)
        read.gpu.nvlink_gpus = 0;
    else if (!json_object_get(mapping, "nvlink_gpus") && read.gpu.nvlink_gpus == 0)
        read.gpu.nvlink_gpus = 2;
    *gpu = read.gpu;
    return check_figures(gpu, error);
}

/* The card that an entry corrects, or a new one at the end of `gpus`. */
static zf_gpu *card_of(zf_catalog *catalog, zf_gpu *gpus, const entry *read, zf_error *error) {
    const zf_gpu *known = zf_catalog_find(catalog, read->like ? read->like : read->gpu.name, error);
    if (known && !read->like)
        return &gpus[known - gpus];
    if (!known && read->like) {
        zf_error_prefix(error, "like");
        return NULL;
    }
    if (strstr(read->gpu.name, "\u00a0")) {
        zf_error_set(
            error, ZF_BAD_INPUT,
            "name: \"%s\" has a no-break space, so no search would find it; type a plain one",
            read->gpu.name);
        return NULL;
    }
    zf_gpu *added = &gpus[catalog->count++];
    *added = known ? *known : (zf_gpu){0};
    added->name = read->gpu.name;
    added->aliases = "";
    added->is_variant = false;
    return added;
}

static bool take_aliases(zf_catalog *catalog, const json_t *aliases, const zf_gpu *gpu,
                         zf_error *error) {
    if (aliases && !json_is_array(aliases))
        return zf_fail(error, ZF_BAD_INPUT, "expected a list such as [a100, ampere], found %s",
                       zf_json_show(aliases).text);
    for (size_t i = 0; i < json_array_size(aliases); i++) {
        const json_t *alias = json_array_get(aliases, i);
        if (!zf_catalog_add_alias(catalog,
                                  json_is_string(alias) ? json_string_value(alias)
                                                        : zf_json_show(alias).text,
                                  gpu, error))
            return false;
    }
    return true;
}

static bool take_entry(zf_catalog *catalog, zf_gpu *gpus, const json_t *mapping, zf_error *error) {
    entry read = {0};
    if (!zf_members_read_all(mapping, ENTRY_KEYS, ZF_COUNT(ENTRY_KEYS), &read, error) ||
        !zf_check_name("name", read.gpu.name, error))
        return false;
    zf_gpu *gpu = card_of(catalog, gpus, &read, error);
    if (!gpu || !take_figures(mapping, gpu, error))
        return false;
    if (zf_catalog_find(catalog, gpu->name, error) != gpu)
        return zf_fail(error, ZF_BAD_INPUT,
                       "name: \"%s\" is another card's; to correct that card, leave `like` out",
                       gpu->name);
    return take_aliases(catalog, read.aliases, gpu, error) || zf_fail_in(error, "aliases");
}

static bool take_entries(zf_catalog *catalog, zf_error *error) {
    const json_t *entries = json_object_get(catalog->file, "gpus");
    if (json_object_get(catalog->file, "schema") &&
        !zf_document_check(catalog->file, "catalog", error))
        return false;
    if (!json_is_array(entries))
        return zf_fail(error, ZF_BAD_INPUT,
                       "gpus: expected a list such as [{name: L40, like: L40S}], found %s",
                       zf_json_show(entries).text);
    if (json_array_size(entries) > MOST_ENTRIES)
        return zf_fail(error, ZF_BAD_INPUT, "gpus: the list is " ZF_OVER_LIMIT("%d cards"),
                       MOST_ENTRIES);
    zf_gpu *gpus = ZF_NEW(zf_gpu, ZF_GPU_COUNT + (int64_t)json_array_size(entries));
    catalog->gpus = memcpy(gpus, zf_gpus, sizeof zf_gpus);
    for (size_t i = 0; i < json_array_size(entries); i++)
        if (!take_entry(catalog, gpus, json_array_get(entries, i), error))
            return zf_fail_in(error, "gpus[%zu]", i);
    return true;
}

bool zf_catalog_open(const char *path, zf_catalog *catalog, zf_error *error) {
    *catalog = zf_built_in_catalog;
    const char *file = path ? path : zf_getenv("ZF_CATALOG", NULL);
    if (!file)
        return true;
    catalog->file = zf_yaml_read(file, error);
    if (catalog->file &&
        (take_entries(catalog, error) || zf_fail_in(error, "%s", zf_path_shown(file))))
        return true;
    zf_catalog_close(catalog);
    return path ? false : zf_fail_in(error, "ZF_CATALOG");
}

void zf_catalog_close(zf_catalog *catalog) {
    if (catalog->gpus != zf_gpus)
        free((zf_gpu *)catalog->gpus);
    json_decref(catalog->file);
    json_decref(catalog->aliases);
    *catalog = (zf_catalog){0};
}
