"""Every family in the modes that other files try on a few: each must give what a plain run does,
which is held to transformers, in exactly the memory that zf-predict gave."""

import json
import os
import subprocess
from dataclasses import replace

import pytest

from locations import BIN, BUILD
from runs import Job, assert_events_agree, json_lines_from, write_config
from small_models import CONFIGS, draw_records, save_model, short_lengths

# A row for each family, and OPT-350M, which has a graph of its own.
NAMES = [*{config["model_type"]: name for name, config in reversed(CONFIGS.items())}.values()]
NAMES.append("opt-350m")

ZENFLOW = {"topk_ratio": 0.2, "update_interval": 2, "full_warm_up_rounds": 0}
LEAN = {"recompute": True, "recompute_head": True, "passes": 2}


def train(job, folder, *flags, program=BIN / "zf-train"):
    folder.mkdir(exist_ok=True)
    config = write_config(job, folder)
    events = json_lines_from(program, "--config", config, "--threads", 1, *flags)
    steps = [event for event in events if event["event"] == "step"]
    return [{key: step[key] for key in ("loss", "grad_norm")} for step in steps], events[-1]


@pytest.fixture(params=NAMES)
def job(request, tmp_path):
    """With dropout wherever the family has it, so that all must draw the same masks."""
    model = save_model(request.param, tmp_path / "model")
    records = draw_records(request.param, short_lengths(12))
    return Job(model, records, 4, 3, micro_batch=1, zenflow=ZENFLOW, keys={"dropout": 0.1})


def test_ranks_passes_and_recomputation_change_nothing(job, tmp_path):
    expected, _ = train(job, tmp_path / "plain")
    sharded = replace(job, keys=job.keys | LEAN | {"zero_stage": 3})
    assert_events_agree(train(sharded, tmp_path / "ranks", "--gpus", 2)[0], expected, 1e-5)


def test_a_run_resumes_to_the_same_bits_in_the_predicted_memory(job, tmp_path):
    offload = {"offload": ["zenflow", "parameters", "activations"], "zero_stage": 3}
    job = replace(job, bf16=True, keys=job.keys | LEAN | offload | {"partial_gradient": "host"})
    _, end = train(job, tmp_path / "whole")
    train(job, tmp_path / "resumed", "--steps", 2)
    train(job, tmp_path / "resumed", "--resume")
    whole, resumed = (tmp_path / name / "output/model.safetensors" for name in ("whole", "resumed"))
    assert whole.read_bytes() == resumed.read_bytes()

    command = [BIN / "zf-predict", "--config", tmp_path / "whole/ds.json"]
    candidate = json.loads(subprocess.check_output(command))["candidates"][0]
    assert candidate["device"]["allocated_bytes"] == end["device_peak_bytes"]
    assert candidate["host"]["total_bytes"] == end["host_peak_bytes"]


def test_the_cuda_sources_match_the_cpu(job, tmp_path):
    if reason := os.environ.get("ZF_NO_STANDIN_BECAUSE"):
        pytest.skip(f"no stand-ins: {reason}")
    expected, _ = train(job, tmp_path / "cpu", "--device", "cpu")
    found, _ = train(job, tmp_path / "card", "--device", "cuda", program=BUILD / "standin/zf-train")
    assert_events_agree(found, expected, 1e-5)
