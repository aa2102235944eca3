/* What a pretrained model's files hold, matched against its shape: the parameters, and the tensors
 * that zf does not train but carries over into the saved folder. */
#ifndef ZF_MODEL_INVENTORY_H
#define ZF_MODEL_INVENTORY_H

#include "base/digest.h"
#include "model/model.h"
#include "model/names.h"
#include "model/stored.h"

typedef struct {
    zf_stored stored;
    char *key; /* its name in the graph, less the first part that all of the model's share */
    enum { ZF_UNCLAIMED, ZF_CLAIMED, ZF_CARRIED } use;
} zf_inventory_item;

typedef struct {
    const zf_model *model;
    zf_params params; /* as they are stored: without the model's new tokens */
    zf_safetensors *files;
    int64_t file_count;
    zf_inventory_item *items;
    int64_t count, capacity;
    json_t *places; /* from a key to its item */
    char *prefix;   /* that a saved file has in place of "model." */
    zf_digest fingerprint;
    float layer_scales[ZF_MOST_LAYERS]; /* as in zf_shape */
} zf_inventory;

/* Checks that every tensor of the shape is there, whole and of the right size. Close it either way.
 */
bool zf_inventory_open(zf_inventory *inventory, const zf_model *model, zf_console *console,
                       zf_error *error);
void zf_inventory_close(zf_inventory *inventory);

/* Whether the files hold a parameter's experts in a stack. */
bool zf_inventory_stacks(const zf_inventory *inventory, const zf_param *tensor);

/* The numbers of a parameter that has no experts, or of a slab's `own`. */
zf_stored zf_inventory_find(const zf_inventory *inventory, const zf_param *tensor);

/* The name under which to save a tensor, given its name in a plain model's files. A multimodal
 * model keeps the prefixes that it came with. The caller frees it. */
char *zf_inventory_saved_name(const zf_inventory *inventory, const char *name);

/* What a carried tensor takes in a file. A quantized one is saved expanded, as `type`. */
int64_t zf_carried_bytes(const zf_inventory_item *item, zf_dtype type);

#endif
