/* Answers a dataset's prompts, many at a time. As one answer ends the next prompt takes its place,
 * so the batch stays full. A prompt's random numbers depend only on the seed and on its number. */
#ifndef ZF_GENERATE_GENERATOR_H
#define ZF_GENERATE_GENERATOR_H

#include "generate/sampling.h"
#include "train/session.h"

typedef struct {
    zf_ids ids; /* so far, with the stop token if there is one */
    bool is_finished;
    bool has_stopped; /* the model ended it, and no limit did */
} zf_answer;

typedef struct zf_generator zf_generator;

/* The session must be for sampling, and outlive the generator. */
zf_generator *zf_generator_new(zf_session *session, zf_sampling sampling);
void zf_generator_free(zf_generator *self);

/* Adds a token to each answer in the batch. Some answer must still be unfinished. */
bool zf_generator_step(zf_generator *self, zf_error *error);

/* Prompts are begun in their order, but may end in any. An empty one gets an empty answer. */
const zf_answer *zf_generator_answer(const zf_generator *self, int64_t prompt);

#endif
