#include "model/mixture.h"

const zf_field zf_mixture_fields[] = {
    ZF_FIELD("output_router_logits", FLAG, experts.balances),
    ZF_FIELD("router_aux_loss_coef", RATE, experts.aux_weight),
    {0},
};

static zf_value shared_expert(zf_builder *b, const zf_shape *shape, zf_value in) {
    int64_t ffn = shape->experts.shared_ffn;
    zf_value gate_up =
        zf_add_linear(b, in,
                      (zf_linear_settings){.modules = {{"mlp.shared_expert.gate_proj", ffn},
                                                       {"mlp.shared_expert.up_proj", ffn}}});
    zf_value gated = zf_add_activate(b, shape->activation, zf_slice(gate_up, 0, ffn),
                                     zf_slice(gate_up, ffn, ffn));
    return zf_add_linear(
        b, gated,
        (zf_linear_settings){.modules = {{"mlp.shared_expert.down_proj", shape->hidden}}});
}

/* transformers adds the auxiliary loss only to a language model's. */
zf_value zf_build_experts(zf_builder *b, const zf_shape *shape, zf_value in, zf_value stream) {
    const zf_experts *experts = &shape->experts;
    bool has_shared = experts->shared_ffn > 0, is_oss = experts->as_in_gpt_oss;
    zf_value shared = has_shared ? shared_expert(b, shape, in) : (zf_value){0};
    const char *gate = has_shared && experts->shared_gate ? "mlp.shared_expert_gate" : NULL;
    zf_value logits = zf_add_linear(
        b, in,
        (zf_linear_settings){
            .modules = {{is_oss ? "mlp.router" : "mlp.gate", experts->count}, {gate, 1}},
            .has_bias = experts->router_bias,
            .is_router = true});
    bool balances = experts->balances && shape->head == ZF_LANGUAGE_HEAD;
    return zf_add_experts(
        b, in, "mlp.experts",
        (zf_experts_settings){.count = experts->count,
                              .top_k = experts->top_k,
                              .width = experts->ffn,
                              .function = is_oss ? ZF_CLAMPED_SWIGLU : shape->activation,
                              .logits = logits,
                              .shared = shared,
                              .addend = stream,
                              .normalizes = experts->normalizes,
                              .has_bias = experts->bias,
                              .is_conv1d = is_oss,
                              .in_files = is_oss ? (zf_interleaving){2, 1} : (zf_interleaving){0},
                              .aux_weight = balances ? experts->aux_weight : 0});
}
