"""Shapes, tensors and weight files against what transformers builds, saves and loads."""

import csv
import json
import subprocess

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from locations import PROBES, SHARED_DATA
from small_models import FAMILIES

CONFIGS = SHARED_DATA / "hf_configs"
SMALL = {
    "num_hidden_layers": 3,
    "hidden_size": 72,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "intermediate_size": 101,
    "vocab_size": 131,
}
SMALL_GPT2 = {"model_type": "gpt2", "n_layer": 3, "n_embd": 70, "n_head": 5, "vocab_size": 131}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
DELTA_NET = {"full_attention_interval": 2, "linear_key_head_dim": 5, "linear_value_head_dim": 3}
WINDOWED = {"use_sliding_window": True, "sliding_window": 9}
LAYER_TYPES = ["sliding_attention", "full_attention", "sliding_attention"]
UNTRAINABLE = ["quantization_config", "enable_moe_block", "num_kv_shared_layers"]
UNTRAINABLE += ["hidden_size_per_layer_input"]
# By default, and so in the short form, Gemma 4 has embeddings for each layer.
TRAINABLE_BY_DEFAULT = [family for family in FAMILIES if family != "gemma4_text"]
DTYPES = [torch.float32, torch.bfloat16, torch.float16]


def small(family, **settings):
    return {"model_type": family, **SMALL, **settings}


VARIANTS = {
    **{f"{family} by default": {"model_type": family} for family in TRAINABLE_BY_DEFAULT},
    "gpt2 untied": {**SMALL_GPT2, "n_inner": 33, "tie_word_embeddings": False},
    "gpt2 by aliases": {"model_type": "gpt2", "hidden_size": 24, "num_hidden_layers": 2},
    "attention bias": small("llama", attention_bias=True, head_dim=20),
    "mlp bias": small("llama", mlp_bias=True, tie_word_embeddings=True),
    "keys that llama lacks": small("llama", sliding_window=5),
    "keys that mistral lacks": small("mistral", attention_bias=True, mlp_bias=True),
    "qwen3 with bias": small("qwen3", attention_bias=True, hidden_size=50),
    "linear, old": small("llama", rope_theta=5e4, rope_scaling={"type": "linear", "factor": 3.0}),
    "llama3, old": small("llama", head_dim=128, rope_theta=5e5, rope_scaling=LLAMA3),
    "llama3, new": small(
        "llama",
        head_dim=64,
        rope_theta=7.0,
        rope_parameters={**LLAMA3, "rope_theta": 1e3, "original_max_position_embeddings": 100},
    ),
    "granite rounds its heads": small("granite", hidden_size=50),
    "no window": small("mistral", sliding_window=None),
    "unused window": small("qwen2", sliding_window=9, max_window_layers=0),
    "late window": small("qwen2", **WINDOWED, max_window_layers=1),
    "window past the default": {"model_type": "qwen3", **WINDOWED},
    "layer types": small("qwen3", **WINDOWED, layer_types=LAYER_TYPES),
    "mistral's layer types": small("mistral", head_dim=12, layer_types=LAYER_TYPES),
}

TINY = {family: small(family) for family in FAMILIES} | {
    "gpt2": SMALL_GPT2,
    "llama": small("llama", attention_bias=True, mlp_bias=True, pad_token_id=4),
    "mistral": small("mistral", head_dim=10),
    "gemma4_text": small(
        "gemma4_text", hidden_size_per_layer_input=0, head_dim=8, global_head_dim=16
    ),
    "phi3": small("phi3", pad_token_id=4),
    "smollm3": small("smollm3", pad_token_id=4),
    "gpt_oss": small("gpt_oss", num_local_experts=11, head_dim=8),
    "qwen3_moe": small("qwen3_moe", num_experts=11, moe_intermediate_size=19),
    "qwen2_moe": small("qwen2_moe", num_experts=11, moe_intermediate_size=19),
    "qwen3_5_text": small("qwen3_5_text", **DELTA_NET),
    "qwen3_5_moe_text": small(
        "qwen3_5_moe_text", **DELTA_NET, num_experts=11, moe_intermediate_size=19
    ),
    "qwen2": small("qwen2", tie_word_embeddings=True),
    "qwen3": small("qwen3", head_dim=16),
}


def probe(command, model, *arguments):
    reference = json.dumps(model, default=str)
    return subprocess.run([PROBES / "model", command, reference, *arguments], capture_output=True)


def output(command, model, *arguments):
    result = probe(command, model, *arguments)
    assert (result.returncode, result.stderr) == (0, b"")
    return result.stdout


def describe(model):
    return json.loads(output("describe", model))


def build(config, folder, device="cpu"):
    (folder / "config.json").write_text(json.dumps(config))
    with torch.device(device):
        return AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))


def stored_shape(tensor):
    """The biases of a group of experts are described as one expert's."""
    shape = tensor["shape"]
    return [tensor["experts"], *shape] if tensor["experts"] and len(shape) == 1 else shape


def as_in_torch(tensors, values):
    """zf's parameters by name, turned the way that torch holds them, with the experts stacked."""
    pieces = values.split([torch.Size(stored_shape(tensor)).numel() for tensor in tensors])
    groups = {}
    for tensor, piece in zip(tensors, pieces, strict=True):
        name, shape, turned = tensor["name"], stored_shape(tensor), tensor["transposed"]
        value = piece.view(shape[::-1] if turned else shape)
        if tensor["experts"]:
            name = name.rpartition(".")[0]
            value = value if name.endswith("bias") else value.unflatten(0, (tensor["experts"], -1))
        if turned:
            value = value.transpose(1 if tensor["experts"] else 0, -1)
        groups.setdefault(name, []).append(value)
    return {name: torch.cat(group) for name, group in groups.items()}


def weights_of(model):
    values = torch.frombuffer(bytearray(output("dump", model)), dtype=torch.float32)
    return as_in_torch(describe(model)["tensors"], values)


def assert_same_weights(ours, model):
    theirs = {name: value.detach().float() for name, value in model.named_parameters()}
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def window_of(layer, config):
    """In these families all layers slide by the config's window, which none has as its own."""
    shares = config.model_type in ("mistral", "ministral3", "mixtral", "phi3")
    attention = getattr(layer, "self_attn", None)
    return getattr(attention, "sliding_window", config.sliding_window if shares else None)


def assert_same_shape(ours, model):
    config = model.config
    shapes = {name: list(value.shape) for name, value in model.named_parameters()}
    blank = as_in_torch(ours["tensors"], torch.empty(ours["parameters"], device="meta"))
    assert {name: list(value.shape) for name, value in blank.items()} == shapes
    assert ours["parameters"] == model.num_parameters()
    assert ours["max_positions"] == config.max_position_embeddings
    keys = ["rms_norm_eps", "layer_norm_epsilon", "layer_norm_eps"]
    given = [getattr(config, key) for key in keys if hasattr(config, key)]
    assert ours["norm_epsilon"] == (given or [torch.nn.LayerNorm(1).eps])[0]
    if not hasattr(model.base_model, "rotary_emb"):
        return
    assert ours["windows"] == [window_of(layer, config) for layer in model.base_model.layers]
    rotary = type(model.base_model.rotary_emb)(config)
    frequencies = getattr(rotary, "inv_freq", getattr(rotary, "full_attention_inv_freq", None))
    if frequencies is None:  # all of its layers slide
        return
    # torch's vectorised pow may be one unit in the last place from the C library's.
    torch.testing.assert_close(torch.tensor(ours["frequencies"]), frequencies, rtol=3e-7, atol=0)


def published():
    if not CONFIGS.is_dir():
        pytest.skip(f"{CONFIGS} is absent")
    with (CONFIGS / "parameters.tsv").open() as table:
        return {
            row["file"]: int(row["parameters"]) for row in csv.DictReader(table, delimiter="\t")
        }


@pytest.mark.parametrize("name", VARIANTS)
def test_a_config_gives_the_shape_that_transformers_builds(name, tmp_path):
    assert_same_shape(describe(VARIANTS[name]), build(VARIANTS[name], tmp_path, "meta"))


def test_published_configs_are_counted_exactly_or_refused_by_name(tmp_path):
    counted = 0
    for file, parameters in published().items():
        whole = json.loads((CONFIGS / file).read_text())
        config = whole.get("text_config", whole)
        if config["model_type"] in ("bert", "roberta"):  # which are counted with another head there
            continue
        result = probe("describe", CONFIGS / file)
        causes = [key for key in UNTRAINABLE if whole.get(key) or config.get(key)]
        if config["model_type"] not in FAMILIES:
            assert result.returncode == 2 and config["model_type"] in result.stderr.decode(), file
        elif result.returncode == 2:
            assert any(key in result.stderr.decode() for key in causes), (file, result.stderr)
        else:
            ours = json.loads(result.stdout)
            assert config is not whole or ours["parameters"] == parameters, file
            assert_same_shape(ours, build(config, tmp_path, "meta"))
            counted += 1
    assert counted > 0


def test_built_in_shapes_match_the_published_configs():
    files = published()
    names = ["smollm2-135m", "llama-2-7b", "llama-3-8b", "llama-3.1-70b", "llama-3.2-1b"]
    names += ["llama-3.2-3b", "mistral-7b", "qwen2.5-0.5b", "qwen2.5-7b", "qwen3-0.6b", "qwen3-8b"]
    names += ["qwen3-14b", "qwen3-32b"]
    pairs = {"gpt2-124m": "gpt2", "gpt2-774m": "gpt2-large", "gpt2-1.5b": "gpt2-xl"}
    for name, file in (pairs | {name: name for name in names}).items():
        unlike = {"config": None, "folder": None}
        assert describe(name) | unlike == describe(CONFIGS / f"{file}.json") | unlike, name
    assert describe("llama-3.1-8b")["parameters"] == files["llama-3.1-8b.json"]


@pytest.mark.parametrize("family", TRAINABLE_BY_DEFAULT)
def test_the_short_form_is_saved_as_a_folder_that_transformers_loads(family, tmp_path):
    form = {"family": family, "layers": 2, "hidden": 36, "heads": 3, "ffn": 37, "vocab": 67}
    has_window = hasattr(AutoConfig.for_model(family), "sliding_window")
    has_window &= family != "smollm3"  # whose windows need layer_types
    form |= {"attention_dropout": 0} | ({"sliding_window": 5} if has_window else {})
    output("save", form, tmp_path, "fp32")
    model, report = AutoModelForCausalLM.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert model.config.architectures == [type(model).__name__]
    assert_same_shape(describe(form), model)
    assert_same_weights(weights_of(form), model)


@pytest.mark.parametrize(
    ("family", "dtype"), [(family, DTYPES[i % 3]) for i, family in enumerate(FAMILIES)], ids=str
)
def test_sharded_weights_are_read_and_saved_exactly(family, dtype, tmp_path):
    model = build(TINY[family], tmp_path).to(dtype)
    for value in model.parameters():
        torch.nn.init.normal_(value)
    model.save_pretrained(tmp_path, max_shard_size="50KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    assert_same_weights(weights_of(tmp_path), model)

    output("save", tmp_path, tmp_path / "saved", "bf16")
    saved = AutoModelForCausalLM.from_pretrained(tmp_path / "saved")
    assert saved.dtype == torch.bfloat16
    assert_same_weights({k: v.bfloat16().float() for k, v in model.named_parameters()}, saved)


@pytest.mark.parametrize("family", ["gpt2", "qwen2"])
def test_a_tied_model_saved_without_its_head_and_prefix_is_read(family, tmp_path):
    model = build(TINY[family], tmp_path)
    model.base_model.save_pretrained(tmp_path)
    assert_same_weights(weights_of(tmp_path), model)


@pytest.mark.parametrize("family", FAMILIES)
def test_initial_weights_have_the_distribution_of_transformers(family, tmp_path):
    config = TINY[family] | {"initializer_range": 0.05}
    torch.manual_seed(0)
    ours = weights_of(config)
    for name, theirs in build(config, tmp_path).named_parameters():
        if theirs.dim() == 1 and (theirs == theirs[0]).all():
            assert torch.equal(ours[name], theirs), name
            continue
        if name.endswith("A_log"):  # of rates that are uniform from 0.01 to 16
            ours[name], theirs = ours[name].exp() - 8, theirs.exp() - 8
            assert ours[name].abs().max() <= 8
        # Five standard errors, of a mean or of the difference of two deviations.
        bound = 5 * theirs.std() / theirs.numel() ** 0.5
        assert abs(ours[name].mean()) <= bound, name
        assert abs(ours[name].std() - theirs.std()) <= bound, name
        assert torch.equal(ours[name].any(-1), theirs.any(-1)), name
