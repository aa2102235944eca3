#include "model/builtin.h"

#include <strings.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/yaml.h"

#define LLAMA3_ROPE                                                                                \
    "rope_theta: 5e5, rope_scaling: {rope_type: llama3, low_freq_factor: 1.0, "                    \
    "high_freq_factor: 4.0, original_max_position_embeddings: 8192, "

#define QWEN3_5 "max_position_embeddings: 262144, rope_theta: 1e7, model_type: qwen3_5_"

/* Each is a mapping, as a job could give it, of what sets the model apart from its family's
 * defaults. */
static const struct {
    const char *name, *hub_name, *yaml;
} builtins[] = {
    {"zf-demo", NULL,
     "{family: llama, layers: 2, hidden: 96, heads: 4, kv_heads: 2, ffn: 256, vocab: 256, "
     "max_positions: 256, norm_epsilon: 1e-5, rope_theta: 1e4}"},
    {"gpt2-124m", "openai-community/gpt2", "{family: gpt2, max_positions: 1024}"},
    {"gpt2-355m", "openai-community/gpt2-medium",
     "{family: gpt2, layers: 24, hidden: 1024, heads: 16, max_positions: 1024}"},
    {"gpt2-774m", "openai-community/gpt2-large",
     "{family: gpt2, layers: 36, hidden: 1280, heads: 20, max_positions: 1024}"},
    {"gpt2-1.5b", "openai-community/gpt2-xl",
     "{family: gpt2, layers: 48, hidden: 1600, heads: 25, max_positions: 1024}"},
    {"smollm2-135m", "HuggingFaceTB/SmolLM2-135M",
     "{family: llama, layers: 30, hidden: 576, heads: 9, kv_heads: 3, ffn: 1536, vocab: 49152, "
     "max_positions: 8192, tied: true, norm_epsilon: 1e-5, rope_theta: 1e5}"},
    {"llama-2-7b", "meta-llama/Llama-2-7b-hf",
     "{family: llama, max_positions: 4096, norm_epsilon: 1e-5, rope_theta: 1e4}"},
    {"llama-2-13b", "meta-llama/Llama-2-13b-hf",
     "{family: llama, layers: 40, hidden: 5120, heads: 40, ffn: 13824, max_positions: 4096, "
     "norm_epsilon: 1e-5, rope_theta: 1e4}"},
    {"llama-2-70b", "meta-llama/Llama-2-70b-hf",
     "{family: llama, layers: 80, hidden: 8192, heads: 64, kv_heads: 8, ffn: 28672, "
     "max_positions: 4096, norm_epsilon: 1e-5, rope_theta: 1e4}"},
    {"llama-3-8b", "meta-llama/Meta-Llama-3-8B",
     "{family: llama, kv_heads: 8, ffn: 14336, vocab: 128256, max_positions: 8192, "
     "norm_epsilon: 1e-5, rope_theta: 5e5}"},
    {"llama-3.1-8b", "meta-llama/Llama-3.1-8B",
     "{family: llama, kv_heads: 8, ffn: 14336, vocab: 128256, max_positions: 131072, "
     "norm_epsilon: 1e-5, " LLAMA3_ROPE "factor: 8.0}}"},
    {"llama-3.1-70b", "meta-llama/Llama-3.1-70B",
     "{family: llama, layers: 80, hidden: 8192, heads: 64, kv_heads: 8, ffn: 28672, "
     "vocab: 128256, max_positions: 131072, norm_epsilon: 1e-5, " LLAMA3_ROPE "factor: 8.0}}"},
    {"llama-3.1-405b", "meta-llama/Llama-3.1-405B",
     "{family: llama, layers: 126, hidden: 16384, heads: 128, kv_heads: 8, ffn: 53248, "
     "vocab: 128256, max_positions: 131072, norm_epsilon: 1e-5, " LLAMA3_ROPE "factor: 8.0}}"},
    {"llama-3.2-1b", "meta-llama/Llama-3.2-1B",
     "{family: llama, layers: 16, hidden: 2048, kv_heads: 8, ffn: 8192, vocab: 128256, "
     "max_positions: 131072, tied: true, norm_epsilon: 1e-5, " LLAMA3_ROPE "factor: 32.0}}"},
    {"llama-3.2-3b", "meta-llama/Llama-3.2-3B",
     "{family: llama, layers: 28, hidden: 3072, heads: 24, kv_heads: 8, ffn: 8192, "
     "vocab: 128256, max_positions: 131072, tied: true, norm_epsilon: 1e-5, " LLAMA3_ROPE
     "factor: 32.0}}"},
    {"mistral-7b", "mistralai/Mistral-7B-v0.1",
     "{family: mistral, kv_heads: 8, max_positions: 32768, norm_epsilon: 1e-5, rope_theta: 1e4}"},
    {"qwen2.5-0.5b", "Qwen/Qwen2.5-0.5B",
     "{family: qwen2, layers: 24, hidden: 896, heads: 14, kv_heads: 2, ffn: 4864, "
     "max_positions: 32768, tied: true, rope_theta: 1e6}"},
    {"qwen2.5-1.5b", "Qwen/Qwen2.5-1.5B",
     "{family: qwen2, layers: 28, hidden: 1536, heads: 12, kv_heads: 2, ffn: 8960, "
     "max_positions: 131072, tied: true, rope_theta: 1e6}"},
    {"qwen2.5-7b", "Qwen/Qwen2.5-7B",
     "{family: qwen2, layers: 28, hidden: 3584, heads: 28, kv_heads: 4, ffn: 18944, "
     "vocab: 152064, max_positions: 131072, rope_theta: 1e6}"},
    {"qwen3-0.6b", "Qwen/Qwen3-0.6B",
     "{family: qwen3, layers: 28, hidden: 1024, heads: 16, kv_heads: 8, ffn: 3072, "
     "max_positions: 40960, tied: true, rope_theta: 1e6}"},
    {"qwen3-8b", "Qwen/Qwen3-8B",
     "{family: qwen3, layers: 36, kv_heads: 8, ffn: 12288, max_positions: 40960, "
     "rope_theta: 1e6}"},
    {"qwen3-14b", "Qwen/Qwen3-14B",
     "{family: qwen3, layers: 40, hidden: 5120, heads: 40, kv_heads: 8, ffn: 17408, "
     "max_positions: 40960, rope_theta: 1e6}"},
    {"qwen3-32b", "Qwen/Qwen3-32B",
     "{family: qwen3, layers: 64, hidden: 5120, heads: 64, kv_heads: 8, ffn: 25600, "
     "max_positions: 40960, rope_theta: 1e6}"},
    {"qwen3.5-0.8b", "Qwen/Qwen3.5-0.8B",
     "{" QWEN3_5 "text, num_hidden_layers: 24, hidden_size: 1024, intermediate_size: 3584, "
     "num_attention_heads: 8, num_key_value_heads: 2, linear_num_value_heads: 16, "
     "tie_word_embeddings: true}"},
    {"qwen3.5-2b", "Qwen/Qwen3.5-2B",
     "{" QWEN3_5 "text, num_hidden_layers: 24, hidden_size: 2048, intermediate_size: 6144, "
     "num_attention_heads: 8, num_key_value_heads: 2, linear_num_value_heads: 16, "
     "tie_word_embeddings: true}"},
    {"qwen3.5-4b", "Qwen/Qwen3.5-4B",
     "{" QWEN3_5 "text, hidden_size: 2560, intermediate_size: 9216, tie_word_embeddings: true}"},
    {"qwen3.5-9b", "Qwen/Qwen3.5-9B", "{" QWEN3_5 "text}"},
    {"qwen3.5-27b", "Qwen/Qwen3.5-27B",
     "{" QWEN3_5 "text, num_hidden_layers: 64, hidden_size: 5120, intermediate_size: 17408, "
     "num_attention_heads: 24, linear_num_value_heads: 48}"},
    {"qwen3.5-35b-a3b", "Qwen/Qwen3.5-35B-A3B", "{" QWEN3_5 "moe_text}"},
    {"bert-110m", "google-bert/bert-base-uncased", "{family: bert, max_positions: 512}"},
    {"bert-335m", "google-bert/bert-large-uncased",
     "{family: bert, layers: 24, hidden: 1024, heads: 16, ffn: 4096, max_positions: 512}"},
    {"roberta-125m", "FacebookAI/roberta-base",
     "{model_type: roberta, max_position_embeddings: 514, type_vocab_size: 1, "
     "layer_norm_eps: 1e-5}"},
    {"roberta-355m", "FacebookAI/roberta-large",
     "{model_type: roberta, num_hidden_layers: 24, hidden_size: 1024, num_attention_heads: 16, "
     "intermediate_size: 4096, max_position_embeddings: 514, type_vocab_size: 1, "
     "layer_norm_eps: 1e-5}"},
    {"t5-220m", NULL, "{family: t5, layers: 12, hidden: 768, heads: 12, ffn: 3072}"},
    {"falcon-40b", NULL,
     "{model_type: falcon, num_hidden_layers: 60, hidden_size: 8192, num_attention_heads: 128, "
     "num_kv_heads: 8, new_decoder_architecture: true}"},
    {"opt-125m", "facebook/opt-125m", "{family: opt, max_positions: 2048}"},
    {"opt-350m", "facebook/opt-350m",
     "{model_type: opt, num_hidden_layers: 24, hidden_size: 1024, num_attention_heads: 16, "
     "ffn_dim: 4096, word_embed_proj_dim: 512, do_layer_norm_before: false}"},
    {"opt-1.3b", "facebook/opt-1.3b",
     "{family: opt, layers: 24, hidden: 2048, heads: 32, ffn: 8192, max_positions: 2048}"},
    {"opt-6.7b", "facebook/opt-6.7b",
     "{family: opt, layers: 32, hidden: 4096, heads: 32, ffn: 16384, max_positions: 2048}"},
    {"pythia-70m", "EleutherAI/pythia-70m",
     "{family: gpt_neox, layers: 6, hidden: 512, heads: 8, ffn: 2048, vocab: 50304, "
     "max_positions: 2048}"},
    {"pythia-410m", "EleutherAI/pythia-410m",
     "{family: gpt_neox, layers: 24, hidden: 1024, heads: 16, ffn: 4096, vocab: 50304, "
     "max_positions: 2048}"},
    {"pythia-1.4b", "EleutherAI/pythia-1.4b",
     "{family: gpt_neox, layers: 24, hidden: 2048, heads: 16, ffn: 8192, vocab: 50304, "
     "max_positions: 2048}"},
    {"pythia-6.9b", "EleutherAI/pythia-6.9b",
     "{family: gpt_neox, layers: 32, hidden: 4096, heads: 32, ffn: 16384, max_positions: 2048}"},
    {"gpt-neox-20b", "EleutherAI/gpt-neox-20b", "{family: gpt_neox}"},
    {"phi-3-mini", "microsoft/Phi-3-mini-128k-instruct", "{family: phi3, max_positions: 131072}"},
    {"phi-4", "microsoft/phi-4",
     "{model_type: phi3, num_hidden_layers: 40, hidden_size: 5120, num_attention_heads: 40, "
     "num_key_value_heads: 10, intermediate_size: 17920, vocab_size: 100352, rope_theta: 2.5e5, "
     "max_position_embeddings: 16384, original_max_position_embeddings: 16384}"},
    {"phi-4-mini", "microsoft/Phi-4-mini-instruct",
     "{model_type: phi3, num_hidden_layers: 32, hidden_size: 3072, num_attention_heads: 24, "
     "num_key_value_heads: 8, intermediate_size: 8192, vocab_size: 200064, "
     "max_position_embeddings: 131072, tie_word_embeddings: true, partial_rotary_factor: 0.75}"},
    {"smollm3-3b", "HuggingFaceTB/SmolLM3-3B-Base",
     "{family: smollm3, kv_heads: 4, max_positions: 65536, rope_theta: 5e6}"},
    {"olmo-2-1b", "allenai/OLMo-2-0425-1B",
     "{family: olmo2, layers: 16, hidden: 2048, heads: 16, ffn: 8192, vocab: 100352, "
     "max_positions: 4096, norm_epsilon: 1e-6, rope_theta: 5e5}"},
    {"olmo-2-7b", "allenai/OLMo-2-1124-7B",
     "{family: olmo2, vocab: 100352, max_positions: 4096, norm_epsilon: 1e-6, rope_theta: 5e5}"},
    {"olmo-3-7b", "allenai/Olmo-3-1025-7B",
     "{family: olmo3, vocab: 100278, max_positions: 65536, norm_epsilon: 1e-6, rope_theta: 5e5, "
     "rope_scaling: {rope_type: yarn, factor: 8.0, original_max_position_embeddings: 8192}}"},
    {"olmo-3.1-32b", "allenai/Olmo-3.1-32B-Instruct",
     "{family: olmo3, layers: 64, hidden: 5120, heads: 40, kv_heads: 8, ffn: 27648, vocab: "
     "100278, max_positions: 65536, norm_epsilon: 1e-6, rope_theta: 5e5, rope_scaling: "
     "{rope_type: yarn, factor: 8.0, original_max_position_embeddings: 8192}}"},
    {"ministral-3-3b", "mistralai/Ministral-3-3B-Base-2512",
     "{family: ministral3, layers: 26, hidden: 3072, heads: 32, kv_heads: 8, ffn: 9216, "
     "max_positions: 262144, tied: true}"},
    {"ministral-3-8b", "mistralai/Ministral-3-8B-Base-2512", "{model_type: ministral3}"},
    {"granite-3.3-8b", "ibm-granite/granite-3.3-8b-base",
     "{model_type: granite, num_hidden_layers: 40, hidden_size: 4096, num_attention_heads: 32, "
     "num_key_value_heads: 8, intermediate_size: 12800, vocab_size: 49152, "
     "max_position_embeddings: 131072, tie_word_embeddings: true, rms_norm_eps: 1e-5, "
     "rope_theta: 1e7, embedding_multiplier: 12.0, residual_multiplier: 0.22, "
     "attention_multiplier: 0.0078125, logits_scaling: 16.0}"},
    {"gemma-2-2b", "google/gemma-2-2b", "{family: gemma2, kv_heads: 4}"},
    {"gemma-2-9b", "google/gemma-2-9b",
     "{family: gemma2, layers: 42, hidden: 3584, heads: 16, kv_heads: 8, ffn: 14336}"},
    {"gemma-2-27b", "google/gemma-2-27b",
     "{model_type: gemma2, num_hidden_layers: 46, hidden_size: 4608, num_attention_heads: 32, "
     "num_key_value_heads: 16, intermediate_size: 36864, head_dim: 128, query_pre_attn_scalar: "
     "144}"},
    {"gemma-3-270m", "google/gemma-3-270m",
     "{family: gemma3, layers: 18, hidden: 640, heads: 4, kv_heads: 1, ffn: 2048, vocab: 262144,"
     " max_positions: 32768, sliding_window: 512}"},
    {"gemma-3-1b", "google/gemma-3-1b-pt",
     "{family: gemma3, hidden: 1152, heads: 4, kv_heads: 1, ffn: 6912, vocab: 262144, "
     "max_positions: 32768, sliding_window: 512}"},
    {"gemma-3-4b", "google/gemma-3-4b-pt",
     "{model_type: gemma3_text, num_hidden_layers: 34, hidden_size: 2560, num_attention_heads: "
     "8, num_key_value_heads: 4, intermediate_size: 10240, sliding_window: 1024, rope_scaling: "
     "{rope_type: linear, factor: 8.0}}"},
    {"gemma-3-12b", "google/gemma-3-12b-pt",
     "{model_type: gemma3_text, num_hidden_layers: 48, hidden_size: 3840, num_attention_heads: "
     "16, num_key_value_heads: 8, intermediate_size: 15360, sliding_window: 1024, rope_scaling: "
     "{rope_type: linear, factor: 8.0}}"},
    {"gemma-3-27b", "google/gemma-3-27b-pt",
     "{model_type: gemma3_text, num_hidden_layers: 62, hidden_size: 5376, num_attention_heads: "
     "32, num_key_value_heads: 16, intermediate_size: 21504, head_dim: 128, "
     "query_pre_attn_scalar: 168, sliding_window: 1024, rope_scaling: {rope_type: linear, "
     "factor: 8.0}}"},
    {"gemma-4-31b", "google/gemma-4-31B",
     "{model_type: gemma4_text, num_hidden_layers: 60, hidden_size: 5376, num_attention_heads: "
     "32, num_key_value_heads: 16, intermediate_size: 21504, num_global_key_value_heads: 4, "
     "attention_k_eq_v: true, hidden_size_per_layer_input: 0, max_position_embeddings: 262144, "
     "sliding_window: 1024, final_logit_softcapping: 30.0}"},
    {"mixtral-8x7b", "mistralai/Mixtral-8x7B-v0.1",
     "{family: mixtral, kv_heads: 8, max_positions: 32768}"},
    {"qwen3-30b-a3b", "Qwen/Qwen3-30B-A3B",
     "{model_type: qwen3_moe, num_hidden_layers: 48, head_dim: 128, norm_topk_prob: true, "
     "max_position_embeddings: 40960, rope_theta: 1e6}"},
    {"gpt-oss-20b", "openai/gpt-oss-20b",
     "{model_type: gpt_oss, num_hidden_layers: 24, num_local_experts: 32, pad_token_id: 199999}"},
    {"gpt-oss-120b", "openai/gpt-oss-120b", "{model_type: gpt_oss, pad_token_id: 199999}"},
    {"deepseek-v2-lite", NULL,
     "{family: deepseek_v2, layers: 27, hidden: 2048, heads: 16, ffn: 10944, expert_ffn: 1408, "
     "dense_layers: 1, mla: {q_lora_rank: null}, max_positions: 163840}"},
    {"deepseek-v3", NULL, "{family: deepseek_v3, max_positions: 163840}"},
    {"glm-5", NULL, "{family: glm_moe_dsa}"},
};

zf_builtin_model zf_builtin_find(const char *name) {
    zf_error error;
    for (int64_t i = 0; i < ZF_COUNT(builtins); i++)
        if (strcasecmp(name, builtins[i].name) == 0)
            return (zf_builtin_model){builtins[i].name, zf_yaml_parse(builtins[i].yaml, &error),
                                      builtins[i].hub_name};
    return (zf_builtin_model){0};
}

const char *zf_builtin_nearest(const char *name) {
    zf_suggestion suggestion = {.word = name};
    for (int64_t i = 0; i < ZF_COUNT(builtins); i++)
        zf_suggestion_offer(&suggestion, builtins[i].name);
    return suggestion.nearest;
}
