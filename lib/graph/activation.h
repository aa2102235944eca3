/* The activation functions, for C and for a GPU's kernels. */
#ifndef ZF_GRAPH_ACTIVATION_H
#define ZF_GRAPH_ACTIVATION_H

typedef enum {
    ZF_GELU_TANH,
    ZF_SILU,
    ZF_GELU, /* the exact one, x Phi(x) */
    ZF_RELU,
    ZF_TANH,
    ZF_SIGMOID,

    /* gpt-oss's x sigmoid(1.702 x), where x is first cut off at 7. Its factor is clamped to within
     * 7 of zero, and then raised by 1. */
    ZF_CLAMPED_SWIGLU,
} zf_activation_kind;

#define ZF_SWIGLU_LIMIT 7.0F

/* GELU's tanh form and both SwiGLUs are x sigmoid(x (linear + cubic x^2)). */
#define ZF_GELU_LINEAR 1.5957691216F /* 2 sqrt(2 / pi) */
#define ZF_LINEAR_TERM(f)                                                                          \
    ((f) == ZF_GELU_TANH ? ZF_GELU_LINEAR : (f) == ZF_CLAMPED_SWIGLU ? 1.702F : 1)
#define ZF_CUBIC_TERM(f) ((f) == ZF_GELU_TANH ? ZF_GELU_LINEAR * 0.044715F : 0)

#define ZF_NORMAL_PEAK 0.3989422804F /* 1 / sqrt(2 pi) */

#endif
