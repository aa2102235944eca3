"""RoPE against transformers: the tables of a config as given and as zf saves it, and whole models
whose scaling depends on the length."""

import copy
import json
import subprocess

import pytest
import torch
from transformers import AutoConfig, AutoModel
from transformers.models.ministral3.modeling_ministral3 import get_llama_4_attn_scale

from locations import PROBES
from runs import load_model
from small_models import save_model
from test_gradients import assert_gradients_agree, one_batch
from test_inference import assert_greedy_answers, draw_prompts, run

SIZES = {
    "num_hidden_layers": 2,
    "hidden_size": 80,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "intermediate_size": 8,
    "vocab_size": 8,
    "max_position_embeddings": 96,
    "pad_token_id": 0,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
SEQ_LEN = 48
ORIGINAL = "original_max_position_embeddings"
YARN = {"rope_type": "yarn", "factor": 3.0, ORIGINAL: 32}
LINEAR = {"rope_type": "linear", "factor": 8.0}
BOTH_KINDS = {"layer_types": ["sliding_attention", "full_attention"]}


def longrope(pairs, name="longrope"):
    short, long = ([1 + step * i for i in range(pairs)] for step in (0.125, 1.25))
    return {"type": name, "short_factor": short, "long_factor": long}


def by_layer(sliding, full):
    return BOTH_KINDS | {"rope_parameters": {"sliding_attention": sliding, "full_attention": full}}


# Each is a family and its keys.
CASES = {
    "yarn": ("llama", {"rope_scaling": {"type": "yarn", "factor": 4}, "rope_theta": 300}),
    "yarn's options": (
        "qwen2",
        {"rope_parameters": YARN | {"beta_fast": 4, "beta_slow": 0.5, "truncate": False}},
    ),
    "yarn's mscale": ("llama", {"rope_scaling": YARN | {"mscale": 2, "mscale_all_dim": 0.5}}),
    "yarn's lone mscale": ("llama", {"rope_scaling": YARN | {"mscale": 2, "mscale_all_dim": 0}}),
    "yarn's magnitude": ("llama", {"rope_scaling": YARN | {"attention_factor": 0.7}}),
    "yarn with no factor": ("llama", {"rope_scaling": YARN | {"factor": None, ORIGINAL: 20}}),
    "dynamic, short": ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}),
    "dynamic, long": (
        "llama",
        {"rope_scaling": {"type": "dynamic", "factor": 2.0}, "max_position_embeddings": 20},
    ),
    "longrope": ("llama", {"rope_scaling": longrope(20) | {"factor": 5.0, ORIGINAL: 9}}),
    "longrope, short": ("phi3", {"rope_scaling": longrope(20), ORIGINAL: SEQ_LEN}),
    "longrope, long": ("phi3", {"rope_scaling": longrope(20, "yarn"), ORIGINAL: SEQ_LEN - 1}),
    "longrope, partial": (
        "phi3",
        {"rope_scaling": longrope(15) | {ORIGINAL: 9}, "partial_rotary_factor": 0.75},
    ),
    "neox": ("gpt_neox", {}),
    "neox, old": ("gpt_neox", {"rotary_pct": 0.33, "rotary_emb_base": 50}),
    "neox, new": ("gpt_neox", {"rope_parameters": LINEAR | {"partial_rotary_factor": 1.0}}),
    "smollm3": ("smollm3", {"no_rope_layers": [0, 1]}),
    "smollm3's interval": ("smollm3", {"no_rope_layer_interval": 2}),
    "ministral 3": ("ministral3", {}),
    "ministral 3's queries": (
        "ministral3",
        {"rope_parameters": YARN | {"rope_theta": 90, ORIGINAL: 11, "llama_4_scaling_beta": 0.3}},
    ),
    "qwen3.5": (
        "qwen3_5_text",
        {"head_dim": 48, "layer_types": ["full_attention"] * 2}
        | {"rope_parameters": {"rope_theta": 90, "mrope_section": [2, 2, 2]}},
    ),
    "mixtral": ("mixtral", {}),
    "gpt-oss": ("gpt_oss", {}),
    "gpt-oss, plain": ("gpt_oss", {"rope_parameters": {"rope_type": "default"}}),
    "gemma 3": ("gemma3_text", BOTH_KINDS),
    "gemma 3, old": (
        "gemma3_text",
        BOTH_KINDS | {"rope_theta": 900, "rope_local_base_freq": 40, "rope_scaling": LINEAR},
    ),
    "gemma 3, new": ("gemma3_text", by_layer(LINEAR | {"rope_theta": 7}, {"rope_type": "default"})),
    "gemma 4": ("gemma4_text", BOTH_KINDS | {"head_dim": 16, "global_head_dim": 24}),
    "gemma 4, scaled": (
        "gemma4_text",
        {"head_dim": 16, "global_head_dim": 24}
        | by_layer(
            {"rope_type": "default", "rope_theta": 7},
            LINEAR | {"rope_type": "proportional", "rope_theta": 90, "partial_rotary_factor": 0.6},
        ),
    ),
    "olmo 3, old": ("olmo3", BOTH_KINDS | {"rope_theta": 900, "rope_scaling": YARN}),
    "olmo 3, new": ("olmo3", by_layer({"rope_theta": 7}, YARN | {"truncate": False})),
}


def probe(config):
    command = [PROBES / "rope", json.dumps(config), str(SEQ_LEN)]
    return subprocess.run(command, capture_output=True, text=True)


def tables_of_transformers(keys):
    """For each layer, the tables of its queries and of its keys."""
    config = AutoConfig.for_model(**copy.deepcopy(keys))
    with torch.device("meta"):
        kind = type(AutoModel.from_config(config).rotary_emb)
    positions = torch.arange(SEQ_LEN)[None]
    rope = config.rope_parameters
    for layer in range(config.num_hidden_layers):
        if not getattr(config, "no_rope_layers", [1, 1])[layer]:
            yield {"q": torch.zeros(0), "k": torch.zeros(0)}
            continue
        layer_type = [config.layer_types[layer]] if "full_attention" in rope else []
        places = positions.expand(3, 1, -1) if "mrope_section" in rope else positions
        waves = kind(config)(torch.zeros(1), places, *layer_type)
        # Each half of a row is the other's copy, but in gpt-oss, which keeps only one.
        halves = 1 if config.model_type == "gpt_oss" else 2
        k = torch.cat([wave[0].chunk(halves, -1)[0] for wave in waves], -1)
        beta = rope.get("llama_4_scaling_beta", 0)
        q = k * get_llama_4_attn_scale(positions, beta, rope.get(ORIGINAL, 1))[0, 0]
        yield {"q": q.flatten(), "k": k.flatten()}


@pytest.mark.parametrize("name", CASES)
def test_the_tables_are_those_of_transformers_and_survive_saving(name):
    family, keys = CASES[name]
    given = {"model_type": family, **SIZES, **keys}
    ours = json.loads(probe(given).stdout)
    tables = [{key: torch.tensor(rows) for key, rows in layer.items()} for layer in ours["layers"]]
    for config in given, ours["config"]:
        # An angle of up to SEQ_LEN may be off by a unit or two in its last place.
        torch.testing.assert_close(tables, [*tables_of_transformers(config)], rtol=0, atol=1e-5)
    assert json.loads(probe(ours["config"]).stdout) == ours


@pytest.mark.parametrize(
    ("name", "old_keys"),
    [
        ("neox", {"rotary_pct": 0.25, "rotary_emb_base": 10000, "rope_scaling": None}),
        ("longrope, partial", {"rope_scaling": longrope(15), ORIGINAL: 4096}),
        ("gemma 3", {"rope_theta": 1e6, "rope_local_base_freq": 1e4, "rope_scaling": None}),
    ],
)
def test_a_saved_config_has_the_keys_that_transformers_4_reads(name, old_keys):
    family, keys = CASES[name]
    saved = json.loads(probe({"model_type": family, **SIZES, **keys}).stdout)["config"]
    assert {key: saved[key] for key in old_keys} == old_keys


@pytest.mark.parametrize(
    ("family", "keys", "words"),
    [
        ("phi3", {"rope_scaling": longrope(19)}, "expected 20 numbers above 0"),
        ("phi3", {"rope_scaling": longrope(20) | {"long_factor": [0] * 20}}, "long_factor: found"),
        ("phi3", {"rope_scaling": longrope(129), "head_dim": 258}, "at most 256 elements"),
        ("gpt_neox", {"rotary_pct": 1.5}, "rotary_pct: found 1.5"),
        ("llama", {"rope_scaling": YARN | {"mscale": "1"}}, 'rope_scaling: mscale: found "1"'),
        ("llama", {"rope_scaling": YARN, "rope_theta": 1}, "rope_theta: found 1"),
        ("smollm3", {"no_rope_layers": [1]}, "no_rope_layers: found [1]"),
        ("olmo3", {"rope_parameters": YARN}, "under full_attention and sliding_attention"),
    ],
)
def test_a_setting_that_makes_no_rope_is_refused_by_name(family, keys, words):
    result = probe({"model_type": family, **SIZES, **keys})
    assert result.returncode == 2 and words in result.stderr


def scaled_llama(folder, **keys):
    config = json.loads((save_model("llama2", folder) / "config.json").read_text())
    del config["rope_parameters"]
    (folder / "config.json").write_text(json.dumps(config | keys))
    return folder


LONGROPE = {"rope_scaling": longrope(5) | {"factor": 4.0, ORIGINAL: 32}}
DYNAMIC = {"rope_scaling": {"type": "dynamic", "factor": 2.0}, "max_position_embeddings": 32}


@pytest.mark.parametrize("length", [32, 33])
@pytest.mark.parametrize("keys", [LONGROPE, DYNAMIC, {"rope_scaling": YARN}], ids=str)
def test_records_of_seq_len_give_transformers_gradients(keys, length, tmp_path):
    model = scaled_llama(tmp_path / "model", **keys)
    assert_gradients_agree(one_batch("llama2", model, [length] * 2), tmp_path)


def test_each_record_gets_the_factors_for_its_own_length(tmp_path):
    model = scaled_llama(tmp_path / "model", **LONGROPE)
    job = one_batch("llama2", model, [9, 32, 33, 70])
    assert_gradients_agree(job, tmp_path)


def test_prompts_are_answered_with_the_factors_for_their_own_lengths(tmp_path):
    folder, prompts = scaled_llama(tmp_path / "model", **LONGROPE), draw_prompts("llama2", [12, 50])
    found = run("sample", folder, prompts, tmp_path, "--max-tokens", 20, "--seq-len", 300)
    assert_greedy_answers(load_model(folder), prompts, found)
