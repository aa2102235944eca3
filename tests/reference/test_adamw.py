"""Whole runs without offload and with ZeRO-Offload, against transformers and torch's AdamW."""

import pytest
import torch
from deepspeed.runtime.lr_schedules import OneCycle

from runs import (
    BF16_TOLERANCE,
    TOLERANCE,
    Job,
    assert_events_agree,
    assert_runs_agree,
    train_with_zf,
)
from small_models import CONFIGS, draw_records, save_model, short_lengths
from torch_training import AdamW, train_with_torch

both_modes = pytest.mark.parametrize("offload", [False, True], ids=["no-offload", "zero-offload"])

SETTINGS = {
    "accumulation": {"micro_batch": 2},
    "one record a micro-batch": {"micro_batch": 1},
    "a pass for each micro-batch": {"micro_batch": 2, "keys": {"passes": 3}},
    "passes of unequal size": {"micro_batch": 1, "keys": {"passes": 4}},
    "recomputation": {"keys": {"recompute": True}},
    "recomputation of one layer": {"micro_batch": 2, "keys": {"recompute": 1}},
    "recomputation in passes": {"micro_batch": 1, "keys": {"recompute": True, "passes": 2}},
    "no clipping": {"clip": 0.0},
    "hard clipping": {"clip": 0.01},
    "clipping of some steps only": {"clip": 2.2},
    "weight decay": {"weight_decay": 0.3},
    "other betas and epsilon": {"betas": (0.7, 0.9), "eps": 1e-3},
}


def small_job(name, folder, **settings):
    """Ten steps cross two epochs' ends, each with a short batch."""
    records = draw_records(name, short_lengths(21))
    return Job(save_model(name, folder / "model"), records, batch=6, **settings)


@pytest.mark.parametrize("name", CONFIGS)
def test_ten_steps_follow_torch_with_and_without_offload(name, tmp_path):
    job = small_job(name, tmp_path, micro_batch=3, weight_decay=0.1)
    expected = train_with_torch(job)
    for job.offload in (False, True):
        assert_runs_agree(train_with_zf(job, tmp_path), expected, job)


@both_modes
@pytest.mark.parametrize("name", ["gpt2", "qwen3"])
@pytest.mark.parametrize("setting", SETTINGS)
def test_ten_steps_follow_torch_under_each_setting(setting, name, offload, tmp_path):
    job = small_job(name, tmp_path, offload=offload, **SETTINGS[setting])
    assert_runs_agree(train_with_zf(job, tmp_path), train_with_torch(job), job)


@both_modes
@pytest.mark.parametrize("name", ["gpt2", "llama3"])
def test_losses_follow_torch_with_the_usual_epsilon(name, offload, tmp_path):
    job = small_job(name, tmp_path, offload=offload, eps=1e-8)
    assert_events_agree(train_with_zf(job, tmp_path).steps, train_with_torch(job).steps, TOLERANCE)


@both_modes
def test_long_records_follow_torch(offload, tmp_path):
    job = small_job("mistral-wide-window", tmp_path, offload=offload, micro_batch=3)
    job.records = draw_records("mistral-wide-window", [300, 190, 131, 4, 260, 77, 129, 40])
    assert_runs_agree(train_with_zf(job, tmp_path), train_with_torch(job), job)


@both_modes
@pytest.mark.parametrize("name", ["gpt2", "llama2"])
def test_evaluations_give_transformers_loss_and_accuracy(name, offload, tmp_path):
    job = small_job(name, tmp_path, offload=offload, micro_batch=2, lr=1e-2, eval_every=4)
    job.eval_records = draw_records(name, [40, 300, 290, 2, 19, 150, 33], seed=1)
    expected = train_with_torch(job)
    assert [event["step"] for event in expected.evaluations] == [0, 4, 8, 10]
    assert expected.evaluations[-1]["accuracy"] > 0.05
    assert_runs_agree(train_with_zf(job, tmp_path), expected, job)


@pytest.mark.parametrize("name", ["gpt2", "llama3", "mistral", "qwen2", "qwen3"])
def test_bf16_stays_close_to_fp32_and_is_saved_as_bf16(name, tmp_path):
    job = small_job(name, tmp_path, micro_batch=1, bf16=True, keys={"passes": 3})
    expected = train_with_torch(job)
    for job.offload in (False, True):
        found = train_with_zf(job, tmp_path)
        assert_events_agree(found.steps, expected.steps, BF16_TOLERANCE)
        assert {tensor.dtype for tensor in found.weights.values()} == {torch.bfloat16}


@both_modes
def test_one_cycle_moves_the_rate_and_the_momentum_as_deepspeed_does(offload, tmp_path):
    cycle = {"cycle_min_lr": 1e-4, "cycle_max_lr": 2e-3, "cycle_first_step_size": 4}

    class Cycled(AdamW):
        def __init__(self, model, job):
            super().__init__(model, job)
            self.scheduler = OneCycle(self.optimizer, **cycle)

        def step(self, t):
            event = {"lr": self.optimizer.param_groups[0]["lr"]} | super().step(t)
            self.scheduler.step()
            return event

    scheduler = {"type": "OneCycle", "params": cycle}
    job = small_job("llama2", tmp_path, offload=offload, config={"scheduler": scheduler})
    assert_runs_agree(train_with_zf(job, tmp_path), train_with_torch(job, Cycled), job)
