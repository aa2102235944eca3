/* Whether fused attention may be used. Its kernels lean on the card and the compiler more than any
 * others do, so the batched path, which is cuBLAS and a softmax, judges them before a run starts.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "machine/catalog.h"
#include "state.h"

/* The smallest case that takes every branch: several tiles and a part of one, a second sequence, a
 * window that ends within a tile, and a group that blocks loop over. It runs once with the group
 * whole, as in a large batch, and once split in parts. Where the model has more than plain causal
 * attention, all that is done again with its options. */
static const int32_t lengths[] = {139, 21};
enum { TOKENS = 139 + 21, WINDOW = 133, HEADS = 4, KV_HEADS = 1, MOST_PARTS = 2 };

/* Each is [token][HEADS][head_size]; those of keys and values use the first head. RoPE's fp32 table
 * has the room of one, and so have the tokens' positions and then their records. */
enum { Q, K, V, D_OUT, ROPE_TABLE, POSITIONS, INPUTS, OUT = INPUTS, D_Q, D_K, D_V, ARRAYS };

enum { LOG_SUM_BYTES = 4 << 10, LIBRARY_BYTES = 1 << 20, WORKSPACE_BYTES = 8 << 20 };

typedef struct {
    zf_device *device;
    zf_dtype type;
    int64_t head_size, count, bytes; /* the last two are an array's */
    char *on_card, *on_host;         /* the arrays; on the card, the rest follows them */
    zf_attention_needs options;      /* only its flags are read */
} trial;

static char *array(const trial *self, char *base, int which) {
    return base + which * self->bytes;
}

static void upload_inputs(const trial *self) {
    zf_random random = zf_random_start(1, 0);
    for (int64_t i = 0; i < ROPE_TABLE * self->count; i++)
        zf_from_floats(zf_element(self->on_host, self->type, i), self->type,
                       &(float){zf_random_normal(&random)}, 1);
    float *table = (float *)array(self, self->on_host, ROPE_TABLE);
    int32_t *positions = (int32_t *)array(self, self->on_host, POSITIONS);
    for (int64_t token = 0, half = self->head_size / 2; token < TOKENS; token++) {
        positions[token] = (int32_t)(token % lengths[0]);
        positions[TOKENS + token] = (int32_t)(token / lengths[0]);
        for (int64_t i = 0; i < half; i++) {
            float angle = zf_random_normal(&random);
            table[token * self->head_size + i] = cosf(angle);
            table[token * self->head_size + half + i] = sinf(angle);
        }
    }
    self->device->upload(self->device, ZF_COMPUTE_STREAM, self->on_card, self->on_host,
                         INPUTS * self->bytes);
}

/* The fused kernels split a group as far as the workspace has room. */
static int64_t room_for_parts(const trial *self, int64_t parts) {
    return LOG_SUM_BYTES + 2 * parts * TOKENS * KV_HEADS * self->head_size * (int64_t)sizeof(float);
}

/* Returns the four results, one after another. The caller frees them. */
static float *attend(const trial *self, bool fused, int64_t workspace_bytes) {
    zf_device *device = self->device;
    char *card = self->on_card, *logsumexp = array(self, card, ARRAYS);
    int64_t width = HEADS * self->head_size, results = ARRAYS - INPUTS;
    zf_attention_needs options = self->options;
    zf_attention_op op = {.type = self->type,
                          .sequences = 2,
                          .length = lengths[0],
                          .heads = HEADS,
                          .kv_heads = KV_HEADS,
                          .head_size = self->head_size,
                          .window = options.is_bidirectional ? lengths[0] : WINDOW,
                          .lengths = lengths,
                          .q = array(self, card, Q),
                          .k = array(self, card, K),
                          .v = array(self, card, V),
                          .q_stride = width,
                          .k_stride = width,
                          .v_stride = width,
                          .out = array(self, card, OUT),
                          .logsumexp = (float *)logsumexp,
                          .workspace = logsumexp + LOG_SUM_BYTES + LIBRARY_BYTES,
                          .workspace_bytes = workspace_bytes,
                          .scale = 1 / sqrtf((float)self->head_size),
                          .fused = fused,
                          .is_bidirectional = options.is_bidirectional,
                          .cap = options.has_cap ? 2 : 0, /* low enough to bend these scores */
                          .sinks = options.has_sinks ? array(self, card, D_OUT) : NULL,
                          .dropout = options.has_dropout ? 0.25F : 0,
                          .records = (int32_t *)array(self, card, POSITIONS) + TOKENS};
    ZF_LAUNCH(device, zero, .to = op.out, .bytes = results * self->bytes + LOG_SUM_BYTES);
    device->launch(device, &(zf_op){ZF_OP_attention, .as.attention = op});
    ZF_LAUNCH(device, attention_backward, op, array(self, card, D_OUT), array(self, card, D_Q),
              array(self, card, D_K), array(self, card, D_V),
              (float *)array(self, card, ROPE_TABLE), (int32_t *)array(self, card, POSITIONS));
    device->download(device, ZF_COMPUTE_STREAM, array(self, self->on_host, OUT), op.out,
                     results * self->bytes);
    device->drain(device, ZF_COMPUTE_STREAM);
    float *values = ZF_NEW(float, results * self->count);
    zf_to_floats(values, array(self, self->on_host, OUT), self->type, results * self->count);
    return values;
}

/* Both paths round their weights and their results, so an element may be off by a few units in its
 * own last place, and in that of a typical one. A wrong lane or mask is off by the element's whole
 * size. */
static bool agree(const float *found, const float *expected, int64_t count, zf_dtype type) {
    double squares = 0, used = 0, unit = type == ZF_BF16 ? 0x1p-7 : 0x1p-10;
    for (int64_t i = 0; i < count; i++) {
        squares += (double)expected[i] * expected[i];
        used += expected[i] != 0;
    }
    double typical = sqrt(squares / fmax(used, 1));
    for (int64_t i = 0; i < count; i++)
        if (!(fabsf(found[i] - expected[i]) <= unit * (4 * fabsf(expected[i]) + 16 * typical)))
            return false;
    return true;
}

/* The first result in which the two paths differ, or NULL. */
static const char *find_difference(const trial *self) {
    static const char *const names[] = {"output", "queries' gradient", "keys' gradient",
                                        "values' gradient"};
    zf_device *device = self->device;
    device->lend_workspace(device, array(self, self->on_card, ARRAYS) + LOG_SUM_BYTES,
                           LIBRARY_BYTES);
    upload_inputs(self);
    float *expected = attend(self, false, WORKSPACE_BYTES);
    device->lend_workspace(device, NULL, 0);
    const char *differs = NULL;
    for (int64_t parts = 1; !differs && parts <= MOST_PARTS; parts++) {
        float *found = attend(self, true, room_for_parts(self, parts));
        for (int64_t i = 0, at = 0; !differs && i < ARRAYS - INPUTS; i++, at += self->count)
            if (!agree(found + at, expected + at, self->count, self->type))
                differs = names[i];
        free(found);
    }
    free(expected);
    return differs;
}

/* A card with no room for the trial has none for a run either, which the caller finds next. */
static bool fuses_attention(zf_device *device, zf_attention_needs needs) {
    zf_cuda_device *cuda = zf_cuda(device);
    if (!zf_attention_can_fuse(cuda->card.architecture, needs.type, needs.head_size))
        return false;
    trial self = {device, needs.type, needs.head_size, .count = TOKENS * HEADS * needs.head_size};
    self.bytes = self.count * zf_dtype_bytes(needs.type);
    int64_t host_bytes = ARRAYS * self.bytes;
    int64_t card_bytes = host_bytes + LOG_SUM_BYTES + LIBRARY_BYTES + WORKSPACE_BYTES;
    self.on_card = device->allocate(device, card_bytes, false);
    self.on_host = device->allocate(device, host_bytes, true);
    bool has_room = self.on_card && self.on_host;
    const char *differs = has_room ? find_difference(&self) : NULL;
    self.options = needs;
    if (has_room && !differs &&
        (needs.is_bidirectional || needs.has_cap || needs.has_sinks || needs.has_dropout))
        differs = find_difference(&self);
    if (self.on_card)
        device->release(device, self.on_card, card_bytes, false);
    if (self.on_host)
        device->release(device, self.on_host, host_bytes, true);
    if (differs && !zf_cuda_has_failed(cuda))
        zf_console_note(cuda->console,
                        "on the %s, fused attention's %s differs from the batched path's, so the "
                        "run takes the batched path, which is slower; see zf-cuda(7)",
                        cuda->card.name, differs);
    return has_room && !differs;
}

void zf_cuda_offer_attention(zf_device *device) {
    device->fuses_attention = fuses_attention;
}
