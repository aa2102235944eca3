/* The activation functions that zf can compute. */
#ifndef ZF_GRAPH_NONLINEARITY_H
#define ZF_GRAPH_NONLINEARITY_H

typedef enum { ZF_GELU_TANH, ZF_SILU } zf_activation_kind;

#endif
