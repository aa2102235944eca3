"""Small random transformers models of every family, and records to train them on.

Sizes are odd, so that no vector loop comes out even, and each vocabulary spans several units.
"""

import random

import torch
import transformers

transformers.logging.disable_progress_bar()

NO_LABEL = -100
POSITIONS = 311

GPT2 = {"model_type": "gpt2", "n_layer": 2, "n_positions": POSITIONS} | dict.fromkeys(
    ["embd_pdrop", "resid_pdrop", "attn_pdrop"], 0
)
LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 30,
    "intermediate_size": 53,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "max_position_embeddings": POSITIONS,
    "vocab_size": 601,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
GROUPED = {"hidden_size": 36, "num_attention_heads": 6, "num_key_value_heads": 2}
SLIDING_FROM_LAYER_1 = {"use_sliding_window": True, "max_window_layers": 1}
GRANITE = LLAMA | {
    "model_type": "granite",
    "embedding_multiplier": 3,
    "attention_multiplier": 0.19,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.7,
}
BIASES = {"attention_bias": True, "mlp_bias": True}
PADDED = LLAMA | GROUPED | {"pad_token_id": 5}
GEMMA = PADDED | {"head_dim": 10, "sliding_window": 7, "final_logit_softcapping": 2.5}
OPT = LLAMA | {"model_type": "opt", "ffn_dim": 53, "dropout": 0, "pad_token_id": 5}
# 11 experts make five groups of two, and one of one.
EXPERTS = LLAMA | GROUPED | {"num_local_experts": 11, "num_experts_per_tok": 3}
QWEN_MOE = LLAMA | {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 19}
ALTERNATING = {"layer_types": ["sliding_attention", "full_attention"]}
# Where q.k is near 0, a smaller epsilon lets the gated norm magnify the rounding errors of fp32.
QWEN3_5 = {
    "model_type": "qwen3_5_text",
    "head_dim": 24,
    "rms_norm_eps": 1e-3,
    "full_attention_interval": 2,
    "linear_num_key_heads": 2,
    "linear_key_head_dim": 7,
    "linear_num_value_heads": 6,
    "linear_value_head_dim": 5,
}

# A row here brings a family into every test that compares training with transformers.
CONFIGS = {
    "gpt2": GPT2 | {"n_embd": 21, "n_head": 3, "vocab_size": 613},
    "gpt2-untied": GPT2
    | {"n_embd": 35, "n_head": 1, "n_inner": 19, "vocab_size": 487, "tie_word_embeddings": False},
    "llama2": LLAMA | {"num_key_value_heads": 3, "rms_norm_eps": 1e-3},
    "llama2-linear-rope": LLAMA
    | {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 2.5}},
    "llama-biases": LLAMA | BIASES,
    "llama3": LLAMA | GROUPED | {"head_dim": 18, "rope_parameters": LLAMA3_ROPE},
    "smollm2": LLAMA | {"num_hidden_layers": 3, "tie_word_embeddings": True},
    "mistral": LLAMA | GROUPED | {"model_type": "mistral", "sliding_window": 7},
    "mistral-wide-window": LLAMA | {"model_type": "mistral", "sliding_window": 141},
    "qwen2": LLAMA | GROUPED | {"model_type": "qwen2", "tie_word_embeddings": True},
    "qwen2-sliding": LLAMA | SLIDING_FROM_LAYER_1 | {"model_type": "qwen2", "sliding_window": 11},
    "qwen3": LLAMA | GROUPED | {"model_type": "qwen3", "head_dim": 14},
    "qwen3-biases-sliding": LLAMA
    | SLIDING_FROM_LAYER_1
    | {"model_type": "qwen3", "head_dim": 34, "attention_bias": True, "sliding_window": 5},
    "qwen3.5": LLAMA | GROUPED | QWEN3_5,
    "qwen3.5-biases-tied": LLAMA
    | QWEN3_5
    | {"layer_types": ["full_attention", "linear_attention"], "attention_bias": True}
    | {"linear_num_key_heads": 3, "linear_num_value_heads": 3, "linear_value_head_dim": 19}
    | {"linear_conv_kernel_dim": 3, "tie_word_embeddings": True},
    "gemma2": GEMMA
    | {"model_type": "gemma2", "attn_logit_softcapping": 1.5, "query_pre_attn_scalar": 7},
    "gemma3": GEMMA | ALTERNATING | {"model_type": "gemma3_text", "query_pre_attn_scalar": 12},
    "gemma4": GEMMA
    | ALTERNATING
    | {"model_type": "gemma4_text", "hidden_size_per_layer_input": 0, "global_head_dim": 16}
    | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
    "phi3": PADDED | {"model_type": "phi3", "sliding_window": 9},
    "smollm3": PADDED | {"model_type": "smollm3", "no_rope_layer_interval": 2},
    "olmo2": PADDED | {"model_type": "olmo2"},
    "olmo3": PADDED | ALTERNATING | {"model_type": "olmo3", "sliding_window": 7},
    "ministral3": PADDED
    | {"model_type": "ministral3", "head_dim": 10}
    | {
        "rope_parameters": {"rope_type": "yarn", "rope_theta": 500.0, "factor": 4.0}
        | {"original_max_position_embeddings": 16, "llama_4_scaling_beta": 0.3}
    },
    "neox": LLAMA | {"model_type": "gpt_neox", "hidden_size": 48},
    "neox-sequential": LLAMA
    | {"model_type": "gpt_neox", "use_parallel_residual": False, "attention_bias": False}
    | {"rotary_pct": 1.0, "hidden_act": "relu"},
    "opt": OPT,
    "opt-350m": OPT | {"do_layer_norm_before": False, "word_embed_proj_dim": 19},
    "mixtral": EXPERTS | {"model_type": "mixtral", "intermediate_size": 21},
    "qwen2-moe": QWEN_MOE
    | {"model_type": "qwen2_moe", "shared_expert_intermediate_size": 23}
    | {"num_hidden_layers": 3, "mlp_only_layers": [1]},
    "qwen3-moe": QWEN_MOE | {"model_type": "qwen3_moe", "head_dim": 14, "norm_topk_prob": True},
    "qwen3.5-moe": QWEN_MOE
    | QWEN3_5
    | {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 23},
    "gpt-oss": EXPERTS
    | {"model_type": "gpt_oss", "intermediate_size": 21, "head_dim": 10, "sliding_window": 7},
    "granite": GRANITE | GROUPED,
    "granite-biases": GRANITE | BIASES,
    "granite-tied": GRANITE | {"tie_word_embeddings": True},
    "granite-biases-tied": GRANITE | GROUPED | BIASES | {"tie_word_embeddings": True},
}
FAMILIES = list(dict.fromkeys(config["model_type"] for config in CONFIGS.values()))


def save_model(name, folder, dtype=torch.float32, shard_size="1GB", **classifier):
    """A language model, unless there are settings for a classifier."""
    config = transformers.AutoConfig.for_model(
        **CONFIGS[name] | classifier, bos_token_id=0, eos_token_id=0
    )
    kind = (
        transformers.AutoModelForSequenceClassification
        if classifier
        else transformers.AutoModelForCausalLM
    )
    model = kind.from_config(config)
    generator = torch.Generator().manual_seed(1)
    # transformers starts biases at 0, norms at 1 and attention nearly flat, which hides mistakes.
    for key, tensor in model.named_parameters():
        if key.endswith("A_log"):  # some heads remember for many chunks, and some forget at once
            tensor.data.copy_(torch.linspace(-5, 1, len(tensor)))
        elif key.endswith("conv1d.weight"):
            tensor.data.normal_(0, 0.5, generator=generator)
        elif tensor.dim() >= 2:
            tensor.data.normal_(0, config.hidden_size**-0.5, generator=generator)
        else:
            tensor.data.normal_(0 if key.endswith("bias") else 1, 0.2, generator=generator)
    # These add 1 to their weights. At twice the gain, torch's fp32 strays from its own fp64.
    for module in model.modules():
        if type(module).__name__ in ("Qwen3_5RMSNorm", "Qwen3_5MoeRMSNorm"):
            module.weight.data -= 1
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    return folder


def draw_records(name, lengths, seed=0):
    """A few tokens are far more common than the rest, so there is something to learn."""
    draw = random.Random(seed)
    tokens = list(range(CONFIGS[name]["vocab_size"]))
    random.Random(0).shuffle(tokens)
    weights = [1 / rank for rank in range(1, len(tokens) + 1)]

    records = []
    for index, length in enumerate(lengths):
        record = {"input_ids": draw.choices(tokens, weights, k=length)}
        if index % 3 == 1:
            # A masked prompt, holes, and labels that are not the inputs.
            labels = [draw.choice([token, token, NO_LABEL, 5]) for token in record["input_ids"]]
            prompt = length // 3
            record["labels"] = [NO_LABEL] * prompt + labels[prompt:-1] + [tokens[0]]
        records.append(record)
    return records


def short_lengths(count):
    return random.Random(count).choices(range(2, 40), k=count)
