#include "train/block.h"

#include "train/attention.h"

void *zf_residual(const zf_engine *engine, int64_t layer, const zf_batch *micro) {
    int64_t room = layer % engine->layout.residual_rooms;
    return zf_row_at(engine, ZF_RESIDUALS, room * engine->layout.pass_tokens + micro->first_token,
                     engine->shape->hidden);
}

void *zf_residual_gradient(const zf_engine *engine, const zf_batch *micro) {
    return zf_row_at(engine, ZF_RESIDUAL_GRADIENT, micro->first_token, engine->shape->hidden);
}

static zf_block block_of(const zf_engine *engine, int64_t layer, const zf_batch *micro,
                         bool accumulate) {
    int64_t own_row = layer * engine->layout.pass_tokens + micro->first_token;
    return (zf_block){.rows = {engine, micro->tokens, accumulate},
                      .micro = micro,
                      .layer = layer,
                      .parameters = engine->blocks[layer],
                      .saved_row = engine->job->strategy.recompute ? 0 : own_row};
}

static void *middle_of(const zf_block *block) {
    const zf_engine *engine = block->rows.engine;
    return zf_row_at(engine, ZF_SAVED_MIDDLE, block->saved_row, engine->shape->hidden);
}

/* The MLP's widened inputs: `up`, and after it `gate` if there is one. */
static void *widened(const zf_block *block, zf_role role) {
    const zf_engine *engine = block->rows.engine;
    int64_t row = block->saved_row * (engine->shape->gated_mlp ? 2 : 1);
    return zf_row_at(engine, ZF_SAVED_MLP, row + (role == ZF_MLP_GATE ? block->rows.rows : 0),
                     engine->shape->ffn);
}

static void activate(const zf_block *block, bool backward) {
    const zf_engine *engine = block->rows.engine;
    bool gated = engine->shape->gated_mlp;
    ZF_LAUNCH(engine->device, activate, .type = engine->type, .rows = block->rows.rows,
              .width = engine->shape->ffn, .gelu = engine->shape->activation == ZF_GELU_TANH,
              .backward = backward, .in = widened(block, gated ? ZF_MLP_GATE : ZF_MLP_UP),
              .factor = gated ? widened(block, ZF_MLP_UP) : NULL,
              .out = engine->memory.at[ZF_ACTIVATED]);
}

/* The forward pass as far as backward needs it. */
static void fill_saved(const zf_block *block) {
    const zf_engine *engine = block->rows.engine;
    const zf_parameter *layers = block->parameters;
    const void *input = zf_residual(engine, block->layer, block->micro);
    void *normed = engine->memory.at[ZF_NORMED], *middle = middle_of(block);

    zf_norm(block->rows, &layers[ZF_ATTENTION_NORM], input, normed);
    zf_attend(block, normed);
    zf_linear(block->rows, &layers[ZF_ATTENTION_OUTPUT], zf_attended(block), input, middle);

    zf_norm(block->rows, &layers[ZF_MLP_NORM], middle, normed);
    zf_linear(block->rows, &layers[ZF_MLP_UP], normed, NULL, widened(block, ZF_MLP_UP));
    if (engine->shape->gated_mlp)
        zf_linear(block->rows, &layers[ZF_MLP_GATE], normed, NULL, widened(block, ZF_MLP_GATE));
}

void zf_block_forward(const zf_engine *engine, int64_t layer, const zf_batch *micro) {
    zf_block block = block_of(engine, layer, micro, false);
    fill_saved(&block);
    activate(&block, false);
    zf_linear(block.rows, &block.parameters[ZF_MLP_DOWN], engine->memory.at[ZF_ACTIVATED],
              middle_of(&block), zf_residual(engine, layer + 1, micro));
}

static void mlp_backward(const zf_block *block, void *d_residual) {
    const zf_engine *engine = block->rows.engine;
    const zf_parameter *layers = block->parameters;
    void *normed = engine->memory.at[ZF_NORMED], *d_normed = engine->memory.at[ZF_NORMED_GRADIENT];
    void *activated = engine->memory.at[ZF_ACTIVATED];

    activate(block, false);
    zf_linear_backward(block->rows, &layers[ZF_MLP_DOWN], activated, d_residual, ZF_OVERWRITE,
                       activated);
    activate(block, true); /* the widened inputs become their gradients */

    zf_norm(block->rows, &layers[ZF_MLP_NORM], middle_of(block), normed);
    zf_linear_backward(block->rows, &layers[ZF_MLP_UP], normed, widened(block, ZF_MLP_UP),
                       ZF_OVERWRITE, d_normed);
    if (engine->shape->gated_mlp)
        zf_linear_backward(block->rows, &layers[ZF_MLP_GATE], normed, widened(block, ZF_MLP_GATE),
                           ZF_ADD, d_normed);
    zf_norm_backward(block->rows, &layers[ZF_MLP_NORM], middle_of(block), d_normed, ZF_ADD,
                     d_residual);
}

static void attention_backward(const zf_block *block, void *d_residual) {
    const zf_engine *engine = block->rows.engine;
    const zf_parameter *layers = block->parameters;
    const void *input = zf_residual(engine, block->layer, block->micro);
    void *normed = engine->memory.at[ZF_NORMED], *gradient = engine->memory.at[ZF_NORMED_GRADIENT];

    zf_linear_backward(block->rows, &layers[ZF_ATTENTION_OUTPUT], zf_attended(block), d_residual,
                       ZF_OVERWRITE, gradient);
    zf_norm(block->rows, &layers[ZF_ATTENTION_NORM], input, normed);
    zf_attend_backward(block, normed, gradient);
    zf_norm_backward(block->rows, &layers[ZF_ATTENTION_NORM], input, gradient, ZF_ADD, d_residual);
}

void zf_block_backward(const zf_engine *engine, int64_t layer, const zf_batch *micro,
                       bool accumulate) {
    zf_block block = block_of(engine, layer, micro, accumulate);
    if (engine->job->strategy.recompute)
        fill_saved(&block);
    mlp_backward(&block, zf_residual_gradient(engine, micro));
    attention_backward(&block, zf_residual_gradient(engine, micro));
}
