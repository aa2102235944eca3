#include "plan/named.h"

#include <string.h>
#include <strings.h>

zf_set zf_types_of_card(const zf_cluster *cluster, const zf_gpu *card) {
    zf_set types = 0;
    for (int64_t i = 0; card && i < cluster->type_count; i++)
        if (strcmp(zf_type_name(&cluster->types[i]), card->name) == 0)
            types |= zf_set_of(i);
    return types;
}

zf_set zf_types_spelt(const zf_cluster *cluster, const char *name) {
    zf_set types = 0;
    for (int64_t i = 0; i < cluster->type_count; i++)
        if (strcasecmp(cluster->types[i].name, name) == 0)
            types |= zf_set_of(i);
    return types;
}

/* Where there is only one kind of A100 or H100, its short name is enough. */
static zf_set types_of_own_card(const zf_cluster *cluster, const char *name) {
    zf_gpu cards[ZF_SET_SIZE];
    zf_catalog own = {.gpus = cards};
    for (int64_t i = 0; i < cluster->type_count; i++)
        if (zf_set_first(zf_types_of_card(cluster, &cluster->types[i].card)) == i)
            cards[own.count++] = cluster->types[i].card;
    zf_error ignored;
    return zf_types_of_card(cluster, zf_catalog_find(&own, name, &ignored));
}

/* A card that the cluster lacks is no error by itself: its nodes may only be down. */
static bool add_named(const zf_cluster *cluster, const zf_catalog *catalog, const char *name,
                      zf_set *types, zf_error *error) {
    const zf_gpu *card = zf_catalog_find(catalog, name, error);
    zf_set named = zf_types_of_card(cluster, card) | zf_types_spelt(cluster, name);
    if (!named)
        named = types_of_own_card(cluster, name);
    *types |= named;
    return named || card || zf_fail_in(error, "--gpu");
}

bool zf_allowed_types(const json_t *names, const zf_cluster *cluster, const zf_catalog *catalog,
                      zf_set *types, zf_error *error) {
    *types = names ? 0 : ~(zf_set)0;
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!add_named(cluster, catalog, json_string_value(json_array_get(names, i)), types, error))
            return false;
    if (*types)
        return true;
    zf_error_set(error, ZF_NO_FIT, "no plan: --gpu names none of the GPUs here%s",
                 cluster->type_count > 0 ? "; choose from" : ", and there are no others");
    for (int64_t i = 0; i < cluster->type_count; i++)
        zf_error_set(error, ZF_NO_FIT, "%s%s %s", error->message, i ? "," : ":",
                     zf_type_name(&cluster->types[i]));
    return false;
}
