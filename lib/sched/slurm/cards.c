#include "sched/slurm/cards.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "base/yaml.h"

/* YAML takes 4090 for a number. */
static const zf_gpu *card_named(const zf_catalog *catalog, const json_t *name, zf_error *error) {
    if (json_is_string(name))
        return zf_catalog_find(catalog, json_string_value(name), error);
    if (json_is_integer(name))
        return zf_catalog_find(catalog, zf_json_show(name).text, error);
    zf_error_set(error, ZF_BAD_INPUT, "expected a GPU's name, found %s", zf_json_show(name).text);
    return NULL;
}

static bool check_map(json_t *map, const zf_catalog *catalog, zf_error *error) {
    if (!json_is_object(map))
        return zf_fail(error, ZF_BAD_INPUT, "expected lines such as `a100: A100 80GB`, found %s",
                       zf_json_show(map).text);
    const char *key;
    const json_t *name;
    json_object_foreach(map, key, name) {
        if (!card_named(catalog, name, error))
            return zf_fail_in(error, "%s", key);
    }
    return true;
}

json_t *zf_gpu_map_read(const char *path, const zf_catalog *catalog, zf_error *error) {
    json_t *map = zf_yaml_read(path, error);
    if (!map || check_map(map, catalog, error))
        return map;
    zf_error_prefix(error, "%s", path);
    json_decref(map);
    return NULL;
}

static const json_t *look_up(json_t *map, const char *node, const char *type) {
    char *place = zf_format("%s/%s", node, *type ? type : "gpu");
    const char *key;
    const json_t *name, *found = NULL;
    json_object_foreach(map, key, name) {
        if (!found && fnmatch(key, place, FNM_PATHNAME) == 0)
            found = name;
    }
    free(place);
    return found ? found : json_object_get(map, *type ? type : "gpu");
}

/* The one card that the type names together with a feature, such as "vram80g" or "a100_80gb".
 * A type with no number, such as "ampere", leaves it all to the feature. */
static const zf_gpu *card_by_features(const zf_catalog *catalog, const zf_slurm_node *node,
                                      const char *type) {
    char *features = zf_copy_text(node->features);
    const zf_gpu *found = NULL;
    bool agree = true, has_number = strpbrk(type, "0123456789") != NULL;
    for (char *rest = features; rest;) {
        const char *feature = strsep(&rest, ",");
        bool is_size = zf_starts_with(feature, "vram");
        char *name =
            zf_format("%s %s", has_number ? type : "", feature + (is_size ? strlen("vram") : 0));
        zf_error ignored;
        const zf_gpu *card = zf_catalog_find(catalog, name, &ignored);
        agree &= !card || !found || card == found;
        found = card ? card : found;
        free(name);
    }
    free(features);
    return agree ? found : NULL;
}

/* A slice's type has a profile in it, as "1g.10gb" and "a100_3g.20gb" do. */
static bool is_slice(const char *type) {
    return fnmatch("*[0-9]g.[0-9]*gb*", type, 0) == 0;
}

const zf_gpu *zf_slurm_card(const zf_catalog *catalog, json_t *map, const zf_slurm_node *node,
                            const char *type, zf_error *error) {
    const json_t *mapped = look_up(map, node->name, type);
    if (mapped)
        return card_named(catalog, mapped, error);
    zf_error_set(error, ZF_BAD_INPUT, *type ? "it is a MIG slice" : "it has no type");
    if (is_slice(type))
        return NULL;
    const zf_gpu *card = *type ? zf_catalog_find(catalog, type, error) : NULL;
    return card || node->kind_count > 1 ? card : card_by_features(catalog, node, type);
}
