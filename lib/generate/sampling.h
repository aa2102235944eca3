/* How the next token is chosen from the logits. Each setting means what it does in transformers. */
#ifndef ZF_GENERATE_SAMPLING_H
#define ZF_GENERATE_SAMPLING_H

#include "device/cpu/isa.h"
#include "model/model.h"

typedef struct {
    double temperature; /* 0 takes the likeliest token */
    int64_t top_k;      /* 0 keeps all */
    double top_p;
    double repetition_penalty; /* 1 is none */
} zf_sampling;

/* What the model's generation_config.json asks for. Without one, or without do_sample, that is the
 * likeliest token. */
bool zf_sampling_of_model(const zf_model *model, zf_sampling *sampling, zf_error *error);

/* Each logit becomes cap tanh(logit / cap). */
typedef void zf_logit_capper(float *logits, int64_t vocab, float cap);
zf_logit_capper ZF_SIMD_ALL(zf_soft_cap);

/* Overwrites the logits, to which any penalty has been applied. `chance` is uniform from 0 up to 1.
 * Returns -1 if they are not finite. */
typedef int32_t zf_token_chooser(const zf_sampling *sampling, float *logits, int64_t vocab,
                                 double chance);
zf_token_chooser ZF_SIMD_ALL(zf_choose_token);

#endif
