"""Parameter counts of every family against the models that transformers builds from them."""

import json
import random
import subprocess

import pytest
import torch
import transformers
from transformers import AutoConfig

from locations import PROBES

DRAWS = 8
FLAG = [False, True]
SIZE = range(3, 90)
EVEN = range(2, 40, 2)

GPT2 = {"n_inner": [None, 37], "n_positions": SIZE}
LLAMA = {"intermediate_size": SIZE, "head_dim": EVEN, "attention_bias": FLAG, "mlp_bias": FLAG}
QWEN = LLAMA | {"use_sliding_window": FLAG, "sliding_window": SIZE, "max_window_layers": range(5)}
QWEN_MOE = QWEN | {
    "num_experts": [0, 9, 12],
    "moe_intermediate_size": SIZE,
    "shared_expert_intermediate_size": SIZE,
    "decoder_sparse_step": [1, 2, 3],
    "mlp_only_layers": [[], [1], [0, 3]],
    "qkv_bias": FLAG,
}
MIXTRAL = LLAMA | {"num_local_experts": range(4, 9), "sliding_window": SIZE}
DEEPSEEK = LLAMA | {
    "n_routed_experts": [8, 16],
    "moe_intermediate_size": SIZE,
    "n_shared_experts": [1, 2, 3],
    "first_k_dense_replace": range(4),
}
LATENT = DEEPSEEK | {
    "kv_lora_rank": SIZE,
    "q_lora_rank": [None, 21],
    "qk_nope_head_dim": SIZE,
    "qk_rope_head_dim": EVEN,
    "v_head_dim": SIZE,
}
GEMMA = LLAMA | {"sliding_window": SIZE}
QWEN3_5 = LLAMA | {
    "full_attention_interval": [1, 2, 3],
    "linear_num_key_heads": [1, 2, 4],
    "linear_num_value_heads": [16, 48],
    "linear_key_head_dim": SIZE,
    "linear_value_head_dim": SIZE,
    "linear_conv_kernel_dim": range(1, 6),
}

# The values that each key is drawn from. A key is also left out at times, to test its default.
FAMILIES = {
    "gpt2": GPT2 | {"add_cross_attention": FLAG},
    "gpt_bigcode": GPT2 | {"multi_query": FLAG},
    "gpt_neox": {"intermediate_size": SIZE, "attention_bias": FLAG, "use_parallel_residual": FLAG},
    "falcon": {
        "ffn_hidden_size": SIZE,
        "num_kv_heads": [1, 2],
        "new_decoder_architecture": FLAG,
        "multi_query": FLAG,
        "parallel_attn": FLAG,
        "num_ln_in_parallel_attn": [None, 1, 2],
        "bias": FLAG,
        "alibi": FLAG,
    },
    "opt": {
        "ffn_dim": SIZE,
        "word_embed_proj_dim": SIZE,
        "max_position_embeddings": SIZE,
        "do_layer_norm_before": FLAG,
        "_remove_final_layer_norm": FLAG,
        "layer_norm_elementwise_affine": FLAG,
        "enable_bias": FLAG,
    },
    "roberta": {"intermediate_size": SIZE, "type_vocab_size": SIZE},
    "bert": {"intermediate_size": SIZE, "type_vocab_size": SIZE, "max_position_embeddings": SIZE},
    "t5": {
        "d_kv": SIZE,
        "d_ff": SIZE,
        "num_decoder_layers": [None, 1, 3],
        "relative_attention_num_buckets": SIZE,
        "feed_forward_proj": ["relu", "gated-gelu", "gated-silu"],
    },
    "llama": LLAMA,
    "mistral": LLAMA,
    "qwen2": QWEN,
    "qwen3": QWEN,
    "qwen3_5_text": QWEN3_5,
    "qwen3_5_moe_text": QWEN3_5
    | {"num_experts": [9, 12], "moe_intermediate_size": SIZE}
    | {"shared_expert_intermediate_size": SIZE},
    "granite": LLAMA,
    "phi3": LLAMA,
    "olmo": LLAMA,
    "olmo2": LLAMA,
    "olmo3": GEMMA,
    "gemma": LLAMA,
    "gemma2": GEMMA,
    "gemma3_text": GEMMA | {"sliding_window_pattern": [2, 3]},
    "mixtral": MIXTRAL,
    "qwen2_moe": QWEN_MOE,
    "qwen3_moe": QWEN_MOE,
    "deepseek_v2": LATENT,
    "deepseek_v3": LATENT,
    "glm4_moe": DEEPSEEK | {"use_qk_norm": FLAG},
    "glm_moe_dsa": LATENT
    | {
        "q_lora_rank": SIZE,
        "index_n_heads": SIZE,
        "index_head_dim": SIZE,
        "index_topk_freq": [1, 3],
    },
    "gpt_oss": MIXTRAL,
    "gemma4_text": GEMMA
    | {
        "enable_moe_block": FLAG,
        "global_head_dim": EVEN,
        "num_global_key_value_heads": [1, 2],
        "attention_k_eq_v": FLAG,
        "num_kv_shared_layers": [0, 1, 2],
        "use_double_wide_mlp": FLAG,
        "hidden_size_per_layer_input": [0, 7],
        "vocab_size_per_layer_input": SIZE,
    },
}
GEMMA4_NEEDS = {
    "num_hidden_layers": 8,
    "num_experts": 5,
    "top_k_experts": 2,
    "moe_intermediate_size": 9,
}
CLASSES = dict.fromkeys(["bert", "roberta"], "AutoModelForMaskedLM")
CLASSES["t5"] = "AutoModelForSeq2SeqLM"


def draw(family, generator):
    heads = generator.choice([2, 4, 6])
    config = {
        "model_type": family,
        "num_hidden_layers": generator.randint(1, 5),
        "num_attention_heads": heads,
        "hidden_size": heads * generator.choice(range(8, 40, 8)),
        "vocab_size": generator.choice(SIZE),
        "pad_token_id": 0,
    }
    if "head_dim" in FAMILIES[family]:
        latent = "kv_lora_rank" in FAMILIES[family]
        config["num_key_value_heads"] = heads if latent else generator.choice([1, 2, heads])
    for key, values in (FAMILIES[family] | {"tie_word_embeddings": FLAG}).items():
        if generator.random() < 0.75:
            config[key] = generator.choice(values)
    return config | (GEMMA4_NEEDS if family == "gemma4_text" else {})


def count(model):
    result = subprocess.run([PROBES / "model", "count", json.dumps(model)], capture_output=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def build(settings, class_name=None):
    config = AutoConfig.for_model(**settings).get_text_config()
    class_name = class_name or CLASSES.get(config.model_type, "AutoModelForCausalLM")
    with torch.device("meta"):
        return getattr(transformers, class_name).from_config(config)


def assert_same_counts(settings, model):
    ours = count(settings)
    sizes = {name: value.numel() for name, value in model.named_parameters()}
    assert ours["parameters"] == sum(sizes.values()), settings
    assert ours["experts"] == sum(n for name, n in sizes.items() if ".experts." in name), settings
    assert ours["largest_tensor"] == max(sizes.values()), settings
    types = getattr(model.config, "layer_types", None)
    if types and hasattr(model.config, "sliding_window"):
        window = model.config.sliding_window
        assert ours["windows"] == [window if "sliding" in kind else None for kind in types]


@pytest.mark.parametrize("family", FAMILIES)
def test_random_shapes_have_the_counts_of_transformers(family):
    generator = random.Random(family)
    for _ in range(DRAWS):
        settings = draw(family, generator)
        model = build(settings)
        assert_same_counts(settings, model)
        assert_same_counts(json.loads(model.config.to_json_string()), model)


@pytest.mark.parametrize("family", FAMILIES)
def test_absent_keys_have_the_defaults_of_transformers(family):
    model = build({"model_type": family})
    assert_same_counts({"model_type": family}, model)


@pytest.mark.parametrize("wrapper", ["gemma3", "gemma4"])
def test_a_nested_text_config_is_counted_alone(wrapper):
    settings = {"model_type": wrapper, "text_config": {"num_hidden_layers": 2, "head_dim": 32}}
    assert_same_counts(settings, build(settings))


@pytest.mark.parametrize("family", ["bert", "roberta", "t5", "gpt2", "llama"])
def test_a_classifier_has_the_head_that_transformers_gives_it(family):
    model = build({"model_type": family, "num_labels": 3}, "AutoModelForSequenceClassification")
    form = {"family": family, "head": "sequence_classification", "labels": 3}
    assert count(form)["parameters"] == model.num_parameters()
