"""Adapters against PEFT: training, each other's folders, and merging. Also frozen tensors."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification

from locations import BIN
from runs import (
    MOVEMENT_TOLERANCE,
    TOLERANCE,
    Job,
    assert_events_agree,
    assert_tensors_agree,
    json_lines_from,
    load_model,
    weights_of,
    write_config,
    write_records,
)
from small_models import CONFIGS, draw_records, save_model, short_lengths
from test_nf4 import round_to_nf4
from torch_training import backward, batches_of, evaluate, predict

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

# A run of two ids, which starts with one that the records have, and two others.
COMMON = draw_records("llama2", short_lengths(30))[0]["input_ids"][0]
TOKENS = [COMMON, COMMON + 1, 600, 5]


def adapt(model, folder, **settings):
    """Saves a new adapter, whose B is not zero, so that A has a gradient from the first step."""
    torch.manual_seed(0)
    usual = {"r": 3, "lora_alpha": 5, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}
    adapted = peft.get_peft_model(model, peft.LoraConfig(**usual | settings)).eval()
    for name, tensor in adapted.named_parameters():
        if "lora_B" in name or "trainable_tokens_delta" in name:
            tensor.data.normal_(0, 0.1)
    adapted.save_pretrained(folder)
    return adapted


def trained_tensors(model):
    return {
        name.replace(".default", "").replace(".modules_to_save", ""): tensor
        for name, tensor in model.named_parameters()
        if tensor.requires_grad
    }


def train_with_peft(model, job, take_step=backward):
    """Returns the steps' events, and each tensor's first moments: a mean of its gradients."""
    tensors = trained_tensors(model)
    optimizer = torch.optim.AdamW(tensors.values(), job.lr, job.betas, job.eps, job.weight_decay)
    events = []
    for records in batches_of(job)[: job.steps]:
        loss = take_step(model, records)
        norm = torch.nn.utils.clip_grad_norm_(tensors.values(), job.clip)
        events.append({"loss": loss, "grad_norm": norm.item()})
        optimizer.step()
    return events, {name: optimizer.state[tensor]["exp_avg"] for name, tensor in tensors.items()}


def train_with_zf(job, parent):
    folder = Path(tempfile.mkdtemp(dir=parent))
    events = json_lines_from(BIN / "zf-train", "--config", write_config(job, folder))
    return [event for event in events if event["event"] == "step"], folder / "output"


def is_linear(name):
    return "lora_B" in name or name == "classifier.dense.weight"


def interleave(name, moments, config):
    """zf holds each part of these modules' outputs whole. In PEFT they take turns, by head or by
    channel. Of gpt-oss's two stacks, PEFT's names do not tell which is gate and up."""
    groups = config.num_attention_heads
    if "query_key_value" in name:
        parts = 3
    elif "q_proj" in name and config.model_type.startswith("qwen3_5"):
        parts = 2
    elif config.model_type == "gpt_oss" and ".experts." in name:
        groups = config.intermediate_size
        parts = 2 if len(moments) == 2 * groups else 0
    else:
        parts = 0
    if not parts:
        return moments
    return moments.unflatten(0, (parts, groups, -1)).transpose(0, 1).flatten(0, 2)


def moments_of(output, config):
    """A checkpoint holds a linear layer's weight as [inputs][outputs], but A as PEFT does."""
    stored = load_file(output / "checkpoints/step-10/first_moments.safetensors")
    return {
        "base_model.model." + name: interleave(name, tensor.T, config)
        if is_linear(name)
        else tensor.squeeze(0)
        for name, tensor in stored.items()
    }


def assert_training_agrees(model, job, tmp_path, take_step=backward):
    start = {name: tensor.detach().clone() for name, tensor in trained_tensors(model).items()}
    expected, moments = train_with_peft(model, job, take_step)
    steps, output = train_with_zf(job, tmp_path)
    assert_events_agree(steps, expected, TOLERANCE)
    assert_tensors_agree(moments_of(output, model.config), moments, TOLERANCE)
    saved = load_file(output / "adapter_model.safetensors")
    assert_tensors_agree(
        {name: saved[name] - start[name] for name in start},
        {name: tensor.detach() - start[name] for name, tensor in trained_tensors(model).items()},
        MOVEMENT_TOLERANCE,
    )
    return output


@torch.no_grad()
def assert_same_logits(found, expected, records):
    logits = [{"logits": predict(model.eval(), records[:4])[0]} for model in (found, expected)]
    assert_tensors_agree(*logits, TOLERANCE)


def export(source, folder):
    json_lines_from(BIN / "zf-train", "export", "--output", folder, source)
    return load_model(folder)


def job_for(name, model, **keys):
    return Job(model, draw_records(name, short_lengths(30)), batch=3, micro_batch=1, keys=keys)


def assert_round_trip(name, tmp_path, keys=None, prepare=lambda model: model, **settings):
    base = save_model(name, tmp_path / "base")
    model = adapt(prepare(load_model(base)), tmp_path / "start", **settings)
    job = job_for(name, tmp_path / "start", **keys or {})
    output = assert_training_agrees(model, job, tmp_path)
    loaded = peft.PeftModel.from_pretrained(prepare(load_model(base)), output)
    assert_same_logits(loaded, model, job.records)
    return model, job, output


@pytest.mark.parametrize("name", CONFIGS)
def test_pefts_adapter_trains_as_in_peft_loads_there_again_and_merges(name, tmp_path):
    model, job, output = assert_round_trip(name, tmp_path)
    assert_same_logits(export(output, tmp_path / "merged"), model, job.records)


@pytest.mark.parametrize(
    ("name", "settings", "keys"),
    [
        ("qwen3", {"target_modules": ["q_proj", "v_proj"]}, {"recompute": True}),
        ("llama-biases", {"target_modules": ["k_proj", "up_proj"], "use_rslora": True}, {}),
        ("gpt2", {"target_modules": ["c_attn", "mlp.c_proj"]}, {"offload": "zenflow"}),
        ("smollm2", {"target_modules": r".*\.1\.mlp\.down_proj"}, {"offload": "parameters"}),
        ("granite", {"modules_to_save": ["lm_head", "input_layernorm"]}, {}),
        ("granite-tied", {"trainable_token_indices": TOKENS}, {"offload": "parameters"}),
        ("llama2", {"trainable_token_indices": {"embed_tokens": TOKENS, "lm_head": TOKENS}}, {}),
    ],
)
def test_so_does_one_of_some_modules_or_tokens(name, settings, keys, tmp_path):
    model, job, output = assert_round_trip(name, tmp_path, keys, **settings)
    assert_same_logits(export(output, tmp_path / "merged"), model, job.records)
    assert_same_logits(export(output / "checkpoints/step-10", tmp_path / "b"), model, job.records)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("smollm2", {"trainable_token_indices": [5, 601, 602]}),
        ("granite", {"modules_to_save": ["embed_tokens", "lm_head"]}),
    ],
)
def test_so_does_one_that_holds_a_resized_embedding(name, settings, tmp_path):
    def resize(model):
        model.resize_token_embeddings(603, mean_resizing=False)
        return model

    model, job, output = assert_round_trip(name, tmp_path, None, resize, **settings)
    assert_same_logits(export(output, tmp_path / "merged"), model, job.records)


@pytest.mark.parametrize("name", ["gpt2", "qwen3"])
def test_qlora_is_peft_on_the_weights_of_bitsandbytes(name, tmp_path):
    assert_round_trip(name, tmp_path, {"quantize": "nf4"}, round_to_nf4)


def test_a_new_adapter_starts_as_pefts_does(tmp_path):
    base = save_model("llama2", tmp_path / "base")
    job = job_for("llama2", base, lora={"rank": 16, "targets": ["attention", "layers.1.mlp"]})
    job.lr = 0
    steps, output = train_with_zf(job, tmp_path)
    assert steps[0]["loss"] == pytest.approx(backward(load_model(base), job.records[:3]), TOLERANCE)
    tensors = trained_tensors(
        peft.PeftModel.from_pretrained(load_model(base), output, "default", True)
    )
    assert tensors.keys() == load_file(output / "adapter_model.safetensors").keys()
    assert len(tensors) == 2 * (2 * 4 + 3)
    for name, tensor in tensors.items():
        scaled = tensor.detach() * tensor.shape[1] ** 0.5  # A is uniform from -1 to 1
        assert scaled.abs().max() <= ("lora_A" in name)
        assert "lora_B" in name or scaled.std() == pytest.approx(3**-0.5, rel=0.1)


def test_peft_loads_the_tokens_that_an_adapter_has_added(tmp_path):
    data = write_records(tmp_path / "data.jsonl", [{"text": "ab<new>c<other>"}] * 4)
    train = [BIN / "zf-train", "--data", data, "--steps", 3, "--lr", 0.01, "--precision", "fp32"]
    json_lines_from(*train, "zf-demo", "--output", tmp_path / "base")
    added = ["--lora", "--add-tokens", "<new>,<other>", "--output", tmp_path / "adapter"]
    json_lines_from(*train, tmp_path / "base", *added)
    model = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter").eval()
    records = json_lines_from(*train, tmp_path / "adapter", "--print-tokens")
    assert {256, 257} <= set(records[0]["input_ids"])
    [score] = json_lines_from(BIN / "zf-train", "eval", "--model", added[-1], "--data", data)
    assert score["loss"] == pytest.approx(evaluate(model, records, 0)["loss"], TOLERANCE)


@pytest.mark.parametrize(
    ("name", "patterns"),
    [
        (
            "granite-biases-tied",
            ["k_proj.weight", "up_proj.bias", "layers.1.self_attn", "model.norm"],
        ),
        ("gpt2", ["wte", "ln_1.weight", "ln_2.bias", "c_fc.weight", "c_attn.bias"]),
        ("qwen3", ["embed_tokens", "layers.0", "q_norm", "lm_head"]),
    ],
)
def test_frozen_tensors_leave_the_others_the_gradients_of_torch(name, patterns, tmp_path):
    job = job_for(name, save_model(name, tmp_path / "base"), freeze=patterns)
    model = load_model(job.model)
    for key, tensor in model.named_parameters():
        tensor.requires_grad = not any(f".{pattern}." in f".{key}." for pattern in patterns)
    expected, _ = train_with_peft(model, job)
    steps, output = train_with_zf(job, tmp_path)
    assert_events_agree(steps, expected, TOLERANCE)
    assert_tensors_agree(weights_of(load_model(output)), weights_of(model), TOLERANCE)


def test_a_classifiers_head_is_trained_and_saved_with_its_adapter(tmp_path):
    base = save_model("qwen2", tmp_path / "base")
    settings = {"num_labels": 3, "pad_token_id": 0}
    start = AutoModelForSequenceClassification.from_pretrained(base, **settings)
    model = adapt(start, tmp_path / "start", task_type="SEQ_CLS")
    job = job_for("qwen2", tmp_path / "start")
    job.records = [{"input_ids": r["input_ids"], "label": i % 3} for i, r in enumerate(job.records)]
    output = assert_training_agrees(model, job, tmp_path)
    loaded = peft.AutoPeftModelForSequenceClassification.from_pretrained(output, **settings)
    assert_same_logits(loaded, model, job.records)
    assert_same_logits(export(output, tmp_path / "merged"), model, job.records)

    data = write_records(tmp_path / "data.jsonl", job.records)
    rows = json_lines_from(BIN / "zf-train", "predict", "--model", output, "--data", data)
    scores = torch.tensor([list(row["scores"].values()) for row in rows]).double()
    torch.testing.assert_close(scores, predict(model, job.records)[0].softmax(1), rtol=0, atol=1e-4)


def draw(state, index):
    """SplitMix64."""
    z = (state + (index + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def kept(step, layer, node, record, shape, rate):
    """The mask of lib/graph/dropout.h, [positions][width], for the seed 42."""
    key = draw(draw(draw(draw(2**64 - 1 - 42, 0), step), 0), layer * 32 + node)
    rows = np.array([draw(key, record << 32 | position) for position in range(shape[0])], np.uint64)
    start, stride = rows.astype(np.uint32), (rows >> 32).astype(np.uint32) | 1
    bits = start[:, None] + stride[:, None] * np.arange(shape[1], dtype=np.uint32)
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return torch.from_numpy(bits >= rate * 2**32)


def test_dropout_masks_have_their_rate_and_are_independent():
    masks = [kept(*place, (200, 1000), 0.1).double() for place in np.ndindex(2, 2, 2, 2)]
    shifted = [masks[0].roll(shift, axis) for shift in (1, 2, 16) for axis in (0, 1)]
    assert all(mask.mean() == pytest.approx(0.9, abs=0.003) for mask in masks)
    correlations = torch.stack(masks + shifted).flatten(1).corrcoef().fill_diagonal_(0)
    assert correlations.abs().max() < 0.01
    assert masks[0].mean(1).std() == pytest.approx((0.09 / 1000) ** 0.5, rel=0.2)


def test_with_the_same_masks_dropout_trains_as_in_peft(tmp_path):
    nodes = {"q": 1, "k": 1, "v": 1, "o": 3, "gate": 5, "up": 5, "down": 7}
    now = {"step": 0, "record": 0}

    def mask(name):
        layer, node = int(name.split(".")[4]), nodes[name.split(".")[6].removesuffix("_proj")]
        return lambda _, x, __: (
            x[0] * kept(now["step"], layer, node, now["record"], x[0].shape[1:], 0.25) / 0.75
        )

    def take_step(model, records):
        now.update(step=now["step"] + 1, record=-1)
        return backward(model, records)

    base = save_model("llama3", tmp_path / "base")
    model = adapt(load_model(base), tmp_path / "start", lora_dropout=0.25)
    model.register_forward_pre_hook(lambda *_: now.update(record=now["record"] + 1))
    for name, module in model.named_modules():
        if name.endswith("lora_dropout.default"):
            module.register_forward_hook(mask(name))
    job = job_for("llama3", tmp_path / "start", recompute=1)
    assert_training_agrees(model, job, tmp_path, take_step)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"use_dora": True}, "use_dora: found true"),
        ({"bias": "lora_only"}, 'bias: found "lora_only"'),
        ({"rank_pattern": {"q_proj": 2}}, "rank_pattern: found"),
        ({"init_lora_weights": "olora"}, 'init_lora_weights: found "olora"'),
        ({"target_modules": ["q_proj", "embed_tokens"]}, "adapts only the linear layers"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save: found"),
    ],
)
def test_settings_that_zf_lacks_are_refused_by_name(settings, words, tmp_path):
    adapt(load_model(save_model("qwen2", tmp_path / "base")), tmp_path / "start", **settings)
    result = subprocess.run(
        [BIN / "zf-predict", tmp_path / "start"], capture_output=True, text=True
    )
    assert result.returncode == 2 and words in result.stderr


@pytest.mark.parametrize(
    ("trained_on", "put_on", "words"),
    [
        ("llama2", "llama3", "has the shape [3, 30], and this base needs [3, 36]"),
        ("llama2", "gpt2", "this base has no such module"),
        ("smollm2", "llama-biases", "model.layers.2."),
        ("llama-biases", "smollm2", "it has nothing for model.layers.2."),
    ],
)
def test_an_adapter_for_another_shape_is_refused(trained_on, put_on, words, tmp_path):
    model = load_model(save_model(trained_on, tmp_path / "base"))
    adapt(model, tmp_path / "start", target_modules=["q_proj"])
    path = tmp_path / "start/adapter_config.json"
    other = {"base_model_name_or_path": str(save_model(put_on, tmp_path / "other"))}
    path.write_text(json.dumps(json.loads(path.read_text()) | other))
    result = subprocess.run([BIN / "zf-predict", path.parent], capture_output=True, text=True)
    assert result.returncode == 2 and words in result.stderr
