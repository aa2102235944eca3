/* A gated delta net's operations, for cases.c and plain.c. */
#ifndef ZF_TESTS_DELTA_NET_H
#define ZF_TESTS_DELTA_NET_H

#include "trial.h"

/* How the tokens are packed into records. */
enum { ONE_TOKEN, AROUND_A_CHUNK, MANY_SHORT, TWO_CHUNKS, LONGER_THAN_A_WINDOW };

enum { SAMPLING = 1, IN_PLACE_OF_INPUTS = 2, ACCUMULATING = 4, FROZEN = 8 };

/* packing, channels, taps, flags */
void convolve(trial *self, zf_dtype type, const int64_t *a);

/* packing, key heads, their size, value heads, their size, flags */
void delta_rule(trial *self, zf_dtype type, const int64_t *a);

void plain_convolve(const zf_convolve_op *op);
void plain_convolve_backward(const zf_convolve_backward_op *backward);
void plain_delta_rule(const zf_delta_rule_op *op);
void plain_delta_rule_backward(const zf_delta_rule_backward_op *backward);

#endif
