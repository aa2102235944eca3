/* The operations of a gated delta net, under the conventions of graph/ops.h. */
#ifndef ZF_GRAPH_DELTA_NET_H
#define ZF_GRAPH_DELTA_NET_H

#include <math.h>
#include <stdbool.h>

#include "base/dither.h"
#include "base/dtype.h"

enum { ZF_MOST_TAPS = 64, ZF_LARGEST_DELTA_HEAD = 256 };

/* A causal depthwise convolution within each record, and SiLU:
 *     out[t] = silu(sum over j of weights[taps - 1 - j] in[t - j]), for j <= positions[t] */
typedef struct {
    zf_dtype type;
    int64_t tokens, channels, taps;
    const void *in;
    int64_t in_stride;   /* required */
    const void *weights; /* [taps][channels] */
    const int32_t *positions;
    void *out;

    /* In sampling, each sequence's latest inputs are kept in its slot, at their positions modulo
     * `taps`. The last `single_tokens` are one for each of some sequences, and read those. */
    void *tails;          /* [slots][taps][channels], or NULL */
    const int32_t *slots; /* [tokens] */
    int64_t single_tokens;
} zf_convolve_op;

/* A card sums the weights' gradient over bands of so many tokens first. */
enum { ZF_CONVOLVED_BAND = 64 };

typedef struct {
    zf_convolve_op convolve; /* as it ran; `out` is not read */
    void *d_out;             /* destroyed */
    void *d_in;              /* strided as `in` is, which it may be */
    float *d_weights;        /* or NULL */
    bool accumulate;         /* add to d_weights */
    float *band_sums;        /* scratch: [bands][taps][channels] */
} zf_convolve_backward_op;

/* Each key head serves value_heads / key_heads neighbouring value heads. */
typedef struct {
    int64_t key_heads, key_size, value_heads, value_size;
} zf_delta_heads;

/* The gated delta rule (Yang, Kautz and Hatamizadeh, 2024). Each value head of a record has a state
 * S [key_size][value_size], which starts at zero. With q and k scaled to length 1, a token does
 *     S = exp(g) S
 *     S = S + beta k' (v - k S)
 *     out = q S / sqrt(key_size)
 *
 * Devices take a chunk of tokens at a time. With D[i][j] the decay from token j to token i, e[i]
 * that from the chunk's start to token i, and f[j] that from token j to its end:
 *     T = inverse(1 + below the diagonal of (beta K K' * D))
 *     U = T beta (V - e K S)
 *     out = e Q S + (Q K' * D) U
 *     S = e[last] S + (f K)' U */
enum { ZF_DELTA_CHUNK = 64 };

#define ZF_DELTA_EPSILON 1e-6F /* added to the squared lengths of q and k */

typedef struct {
    zf_dtype type;
    zf_delta_heads heads;
    int64_t tokens, sequences;
    const int32_t *lengths;              /* on the host, and read only during the launch */
    const int32_t *positions;            /* [tokens]: 0 where a record starts */
    const void *qkv;                     /* [tokens][q, k, v] */
    const void *gates;                   /* [tokens][b, a][value_heads]: see zf_delta_gates_of */
    int64_t gate_stride;                 /* required */
    const void *log_rates, *step_biases; /* [value_heads]: A_log and dt_bias */
    void *out;
    void *workspace; /* of zf_delta_workspace_bytes, aligned as an allocation is */

    /* In sampling, a record leaves its last state in its slot. With `continues`, there are no
     * `lengths`: each token is the next of a sequence, and starts from the state in its slot. */
    float *cache;         /* [slots][value_heads][key_size][value_size], or NULL */
    const int32_t *slots; /* [tokens] */
    bool continues;
} zf_delta_rule_op;

/* It works the chunks' states out again, so forward saves nothing. */
typedef struct {
    zf_delta_rule_op rule; /* as it ran; `out` is not read */
    const void *d_out;
    void *d_qkv, *d_gates; /* strided as their inputs are, which they may be */
    float *d_parameters; /* [tokens][2][value_heads]: each token's part of A_log's and dt_bias's */
} zf_delta_rule_backward_op;

typedef struct {
    float beta;
    float g, g_slope; /* the decay's logarithm, and its derivative by a */
} zf_delta_gates;

/* beta = sigmoid(b), and g = -exp(A_log) softplus(a + dt_bias) */
ZF_HOST_DEVICE zf_delta_gates zf_delta_gates_of(float b, float biased_a, float log_rate) {
    float rate = expf(log_rate), softplus = fmaxf(biased_a, 0) + log1pf(expf(-fabsf(biased_a)));
    zf_delta_gates gates = {1 / (1 + expf(-b)), -rate * softplus, -rate / (1 + expf(-biased_a))};
    return gates;
}

ZF_HOST_DEVICE int64_t zf_delta_qkv_width(zf_delta_heads heads) {
    return 2 * heads.key_heads * heads.key_size + heads.value_heads * heads.value_size;
}

/* The workspace starts with the states. This is the place, in floats, of a head's state before the
 * chunk that starts at `token`. A record's first chunk has none, so no two chunks share one. */
ZF_HOST_DEVICE int64_t zf_delta_state_place(zf_delta_heads heads, int64_t token, int64_t head) {
    return ((token / ZF_DELTA_CHUNK - 1) * heads.value_heads + head) * heads.key_size *
           heads.value_size;
}

/* After the states comes a window of a few chunks, which a card works on together. These are its
 * arrays; cuda/delta_rule.c says what they hold. */
enum { ZF_DELTA_WINDOW = 16 };

typedef struct {
    int64_t chunks;
    void *qk, *w_eq, *fk, *ek, *v, *u, *d_rows, *triangles, *state, *d_state; /* of the op's type */
    float *pairs, *d_pairs, *d_qk, *d_fk, *carry, *vectors;
} zf_delta_window;

/* Those that `vectors` has for each chunk and head, before one float for each row of the state. */
enum {
    ZF_BETAS,
    ZF_DECAYS,
    ZF_FROM_START,
    ZF_TO_END,
    ZF_D_FROM_START,
    ZF_D_TO_END,
    ZF_DELTA_VECTORS
};

zf_delta_window zf_delta_window_of(const zf_delta_rule_op *op);

/* For an operation of at most so many tokens. */
int64_t zf_delta_workspace_bytes(zf_dtype type, zf_delta_heads heads, int64_t tokens);

#endif
