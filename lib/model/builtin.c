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
    {"opt-125m", NULL, "{family: opt, max_positions: 2048}"},
    {"gpt-neox-20b", NULL, "{family: gpt_neox}"},
    {"falcon-40b", NULL,
     "{model_type: falcon, num_hidden_layers: 60, hidden_size: 8192, num_attention_heads: 128, "
     "num_kv_heads: 8, new_decoder_architecture: true}"},
    {"phi-3-mini", NULL, "{family: phi3, max_positions: 131072}"},
    {"olmo-3.1-32b", NULL,
     "{family: olmo3, layers: 64, hidden: 5120, heads: 40, kv_heads: 8, ffn: 27648, "
     "vocab: 100278, max_positions: 65536}"},
    {"gemma-2-2b", NULL, "{family: gemma2, kv_heads: 4}"},
    {"gemma-2-9b", NULL,
     "{family: gemma2, layers: 42, hidden: 3584, heads: 16, kv_heads: 8, ffn: 14336}"},
    {"gemma-3-1b", NULL,
     "{family: gemma3, hidden: 1152, heads: 4, kv_heads: 1, ffn: 6912, vocab: 262144, "
     "max_positions: 32768, sliding_window: 512}"},
    {"gemma-3-27b", NULL,
     "{family: gemma3, layers: 62, hidden: 5376, heads: 32, kv_heads: 16, head_dim: 128, "
     "ffn: 21504, sliding_window: 1024}"},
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
