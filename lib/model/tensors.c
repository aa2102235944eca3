#include "model/tensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "model/family.h"
#include "model/modules.h"

static bool is_classifier(const zf_shape *shape, zf_role role) {
    return role == ZF_HEAD && shape->head == ZF_CLASSIFIER_HEAD;
}

/* A planner lists a model's tensors thousands of times, which printf would take most of. */
static void name_tensor(zf_param *tensor, const zf_shape *shape, const char *block) {
    const zf_tensor_names *names = shape->family->names;
    const char *parts[] = {tensor->role == ZF_HEAD ? "" : names->prefix, block,
                           is_classifier(shape, tensor->role) ? "score"
                                                              : names->modules[tensor->role],
                           tensor->is_bias ? ".bias" : ".weight"};
    size_t length = 0;
    for (int64_t i = 0; i < ZF_COUNT(parts); i++) {
        size_t size = strlen(parts[i]);
        ZF_REQUIRE(length + size < sizeof tensor->name);
        memcpy(tensor->name + length, parts[i], size + 1);
        length += size;
    }
}

static int64_t parameters_in(const zf_params *list) {
    if (list->count == 0)
        return 0;
    const zf_param *last = &list->items[list->count - 1];
    return zf_add(last->offset, zf_multiply(last->columns, last->length));
}

static void append(zf_params *list, const zf_shape *shape, const char *block, zf_param tensor) {
    tensor.offset = parameters_in(list);
    name_tensor(&tensor, shape, block);
    list->items[list->count++] = tensor;
}

static void append_layer(zf_params *list, const zf_shape *shape, int64_t layer) {
    zf_modules modules = zf_shape_modules(shape, layer);
    char block[32] = "";
    if (layer >= 0 && layer < shape->layers)
        snprintf(block, sizeof block, "%s.%" PRId64 ".", shape->family->names->blocks, layer);
    for (int64_t i = 0; i < modules.count; i++) {
        const zf_module *module = &modules.items[i];
        zf_param weight = {.role = module->role,
                           .layer = layer < shape->layers ? layer : -1,
                           .columns = 1,
                           .length = module->outputs};
        zf_param bias = weight;
        weight.columns = module->inputs;
        weight.is_matrix = module->kind != ZF_VECTOR_MODULE;
        weight.is_selected = weight.is_matrix && !is_classifier(shape, module->role);
        weight.transposed = module->kind == ZF_LINEAR_MODULE && shape->family->names->transposed;
        bias.is_bias = true;
        append(list, shape, block, weight);
        if (module->has_bias)
            append(list, shape, block, bias);
    }
}

zf_params zf_shape_tensors(const zf_shape *shape) {
    ZF_REQUIRE(shape->why_untrainable[0] == '\0');
    zf_params list = {ZF_NEW(zf_param, (shape->layers + 1) * 2 * ZF_ROLE_COUNT), 0};
    for (int64_t layer = -1; layer <= shape->layers; layer++)
        append_layer(&list, shape, layer);
    return list;
}
