"""What is particular to Qwen3.5. Its rows in small_models.py bring it into the other tests."""

import json
import os
import subprocess
from dataclasses import replace

import pytest
import torch
import transformers

from locations import BIN, BUILD, PROBES, shared
from runs import Job, assert_events_agree, json_lines_from, load_model, train_with_zf, write_config
from small_models import CONFIGS, draw_records, save_model
from test_inference import assert_greedy_answers, draw_prompts, run
from test_nf4 import round_to_nf4
from torch_training import backward, gradient_norm

NAME = "qwen3.5"
AROUND_CHUNKS = [64, 200, 3, 65, 129, 63]
STANDIN = BUILD / "standin/zf-train"


def need_standins():
    if reason := os.environ.get("ZF_NO_STANDIN_BECAUSE"):
        pytest.skip(f"no stand-ins: {reason}")


def probe(command, model):
    reference = json.dumps(model, default=str)
    return subprocess.run([PROBES / "model", command, reference], capture_output=True, text=True)


def steps_of(job, folder, device):
    program = STANDIN if device == "cuda" else BIN / "zf-train"
    (folder / device).mkdir()
    config = write_config(job, folder / device)
    events = json_lines_from(program, "--config", config, "--device", device)
    steps = [event for event in events if event["event"] == "step"]
    return [{key: step[key] for key in ("loss", "grad_norm")} for step in steps]


def long_job(folder, **settings):
    records = draw_records(NAME, AROUND_CHUNKS)
    return Job(save_model(NAME, folder / "model"), records, len(records), steps=1, **settings)


@pytest.mark.parametrize("name", ["qwen3.5-9b", "qwen3.5-27b", "qwen3.5-35b-a3b"])
def test_a_published_config_and_its_built_in_shape_are_counted_as_in_transformers(name):
    path = shared(f"hf_configs/{name}.json")
    config = transformers.AutoConfig.from_pretrained(path).get_text_config()
    with torch.device("meta"):
        expected = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
    for model in (path, name):
        assert json.loads(probe("count", model).stdout)["parameters"] == expected


@pytest.mark.parametrize(
    "setting",
    [
        {"hidden_act": "gelu"},
        {"linear_key_head_dim": 257},
        {"linear_value_head_dim": 512},
        {"linear_conv_kernel_dim": 65},
        {"linear_num_value_heads": 5},
        {"layer_types": ["linear_attention", "sliding_attention"]},
    ],
    ids=str,
)
def test_a_setting_that_cannot_be_trained_is_refused_by_name(setting):
    result = probe("describe", CONFIGS[NAME] | setting)
    assert result.returncode == 2 and next(iter(setting)) in result.stderr


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 3e-2), ("fp16", 4e-3)])
def test_a_step_in_16_bits_is_near_transformers_in_fp32(precision, tolerance, device, tmp_path):
    """The tolerance is four units in the last place."""
    if device == "cuda":
        need_standins()
    scale = {"loss_scale": 256} if precision == "fp16" else {}
    job = long_job(tmp_path, config={precision: {"enabled": True} | scale})
    model = load_model(job.model)
    expected = {"loss": backward(model, job.records), "grad_norm": gradient_norm(model)}
    assert_events_agree(steps_of(job, tmp_path, device), [expected], tolerance)


@pytest.mark.parametrize("frozen", [["conv1d", "A_log"], ["dt_bias", "in_proj_z", "in_proj_a"]])
def test_parts_of_a_delta_net_may_be_frozen(frozen, tmp_path):
    job = long_job(tmp_path, micro_batch=2, keys={"freeze": frozen})
    model = load_model(job.model)
    start = {name: tensor.detach().clone() for name, tensor in model.named_parameters()}
    loss = backward(model, job.records)
    kept = {name for name in start if any(word in name for word in frozen)}
    gradients = [tensor.grad for name, tensor in model.named_parameters() if name not in kept]
    norm = torch.cat([gradient.flatten() for gradient in gradients]).norm().item()

    found = train_with_zf(job, tmp_path)
    assert_events_agree(found.steps, [{"loss": loss, "grad_norm": norm}], 1e-4)
    assert {name for name in start if torch.equal(found.weights[name], start[name])} == kept


def test_qlora_rounds_the_linear_layers_and_nothing_else(tmp_path):
    job = long_job(tmp_path, keys={"lora": True})
    round_to_nf4(load_model(job.model)).save_pretrained(tmp_path / "rounded")
    quantized = replace(job, keys=job.keys | {"quantize": "nf4"})
    expected = steps_of(replace(job, model=tmp_path / "rounded"), tmp_path, "cpu")
    (tmp_path / "nf4").mkdir()
    assert steps_of(quantized, tmp_path / "nf4", "cpu") == expected


def test_on_a_card_prompts_hand_their_states_to_single_tokens(tmp_path, monkeypatch):
    """Three at a time, so that a slot is used again."""
    need_standins()
    monkeypatch.setattr("test_inference.BIN", STANDIN.parent)
    folder, prompts = save_model(NAME, tmp_path / "model"), draw_prompts(NAME, [1, 70, 2, 300, 64])
    options = ["--max-tokens", 20, "--global-batch", 3, "--device", "cuda", "--precision", "fp32"]
    found = run("sample", folder, prompts, tmp_path, *options)
    assert_greedy_answers(load_model(folder), prompts, found)
