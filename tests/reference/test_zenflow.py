"""zf-train's ZenFlow against the plain implementation of the rule in zenflow_rule.py."""

import random
from dataclasses import replace

import pytest
import torch

from runs import (
    BF16_TOLERANCE,
    Job,
    assert_events_agree,
    assert_runs_agree,
    assert_weights_agree,
    train_with_zf,
)
from small_models import CONFIGS, draw_records, save_model, short_lengths
from torch_training import train_with_torch
from zenflow_rule import ZenFlow

with_and_without_overlap = pytest.mark.parametrize(
    "overlap", [False, True], ids=["sync", "overlap"]
)

ZENFLOW = {
    "topk_ratio": 0.1,
    "update_interval": 4,
    "select_strategy": "step",
    "select_interval": 4,
    "overlap_step": True,
}
AUTO_SELECTION = {"select_strategy": "auto", "select_interval": "auto"}

VARIATIONS = {
    "nothing hot": {"topk_ratio": 0.0},
    "everything hot": {"topk_ratio": 1.0},
    "most columns hot": {"topk_ratio": 0.9},
    "windows of one step": {"update_interval": 1, "select_interval": 1},
    "windows of two steps": {"update_interval": 2, "select_interval": 2},
    "reselection between window ends": {"update_interval": 3, "select_interval": 5},
    "a window longer than the run": {"update_interval": 1000, "select_interval": 0},
    "one selection": {"select_interval": 0},
    "selection by epoch": {"update_interval": 2, "select_strategy": "epoch", "select_interval": 2},
    "automatic selection": AUTO_SELECTION,
    "automatic interval and selection": AUTO_SELECTION | {"update_interval": "auto"},
    "automatic interval, nothing hot": {"update_interval": "auto", "topk_ratio": 0.0},
    "automatic interval, everything hot": {"update_interval": "auto", "topk_ratio": 1.0},
    "warm-up": {"full_warm_up_rounds": 3},
    "warm-up, nothing hot": {"full_warm_up_rounds": 1, "topk_ratio": 0.0},
    "warm-up to the last step": {"full_warm_up_rounds": 13},
    "hot moments on the host": {"offload": True},
    "hot moments on the host, warm-up": {"offload": True, "full_warm_up_rounds": 2},
}


def zenflow_job(name, folder, zenflow=None, **settings):
    """An epoch is four steps."""
    model, records = save_model(name, folder / "model"), draw_records(name, short_lengths(15))
    settings = {"batch": 4, "steps": 14, "weight_decay": 0.1} | settings
    return Job(model, records, zenflow=ZENFLOW | (zenflow or {}), **settings)


def follow_the_rule(job, folder):
    found = train_with_zf(job, folder)
    assert_runs_agree(found, train_with_torch(job, ZenFlow), job)
    return found


@pytest.mark.parametrize("name", CONFIGS)
def test_every_family_follows_the_rule_across_reselections(name, tmp_path):
    run = follow_the_rule(zenflow_job(name, tmp_path), tmp_path)
    assert sum(run.series("reselected_columns")) > 0


@with_and_without_overlap
@pytest.mark.parametrize("variation", VARIATIONS)
def test_every_setting_follows_the_rule(variation, overlap, tmp_path):
    name = "gpt2" if overlap else "qwen3"
    zenflow = VARIATIONS[variation] | {"overlap_step": overlap}
    follow_the_rule(zenflow_job(name, tmp_path, zenflow), tmp_path)


@with_and_without_overlap
@pytest.mark.parametrize("name", ["smollm2", "gpt2-untied"])
@pytest.mark.parametrize("keys", [{"passes": 1}, {"passes": 3, "recompute": True}], ids=str)
def test_accumulation_does_not_change_the_rule(keys, name, overlap, tmp_path):
    zenflow = {"overlap_step": overlap, "full_warm_up_rounds": 2}
    follow_the_rule(zenflow_job(name, tmp_path, zenflow, micro_batch=1, keys=keys), tmp_path)


def test_the_rule_holds_without_clipping_and_with_other_betas(tmp_path):
    follow_the_rule(zenflow_job("llama2", tmp_path, clip=0.0, betas=(0.6, 0.8)), tmp_path)


@pytest.mark.parametrize("betas", [(0.9, 0.999), (0.3, 0.9)], ids=str)
def test_the_rule_holds_as_the_rate_decays(betas, tmp_path):
    job = zenflow_job("llama2", tmp_path, betas=betas, keys={"schedule": "linear"})
    follow_the_rule(job, tmp_path)


def test_the_rule_holds_without_the_look_ahead(tmp_path):
    follow_the_rule(zenflow_job("llama2", tmp_path, keys={"look_ahead": False}), tmp_path)


@with_and_without_overlap
def test_evaluations_see_the_device_weights_and_the_last_sees_closed_windows(overlap, tmp_path):
    job = zenflow_job("gpt2", tmp_path, {"overlap_step": overlap}, eval_every=3)
    job.eval_records = draw_records("gpt2", short_lengths(7), seed=1)
    assert len(follow_the_rule(job, tmp_path).evaluations) == 6


@pytest.mark.parametrize("zenflow", [{"topk_ratio": 1.0}, {"full_warm_up_rounds": 14}], ids=str)
@pytest.mark.parametrize("name", ["gpt2", "llama3"])
def test_with_nothing_left_to_the_windows_it_is_adamw(name, zenflow, tmp_path):
    job = zenflow_job(name, tmp_path, zenflow)
    assert_runs_agree(train_with_zf(job, tmp_path), train_with_torch(job), job)


@pytest.mark.parametrize("name", ["gpt2", "qwen3"])
def test_bf16_stays_close_to_the_rule_in_fp32(name, tmp_path):
    job = zenflow_job(name, tmp_path, bf16=True)
    found, expected = train_with_zf(job, tmp_path), train_with_torch(job, ZenFlow)
    # Rounding may put columns of nearly equal norm on other sides, so counts are not compared.
    steps = [{key: step[key] for key in ("loss", "grad_norm")} for step in expected.steps]
    assert_events_agree(found.steps, steps, BF16_TOLERANCE)


@with_and_without_overlap
def test_the_automatic_settings_change_when_the_gradients_do(overlap, tmp_path):
    zenflow = {"topk_ratio": 0.3, "update_interval": "auto", "overlap_step": overlap}
    job = zenflow_job("llama2", tmp_path, zenflow | AUTO_SELECTION, batch=3, steps=12, lr=3e-4)
    draw = random.Random(0)
    all_tokens = [{"input_ids": draw.choices(range(601), k=300)} for _ in range(3)]
    two_tokens = [{"input_ids": draw.choices([3, 400], k=9)} for _ in range(3)]

    steady = follow_the_rule(replace(job, records=all_tokens), tmp_path)
    assert set(steady.series("update_interval")) == {3}
    assert set(steady.series("reselected_columns")) == {0}

    changing = follow_the_rule(replace(job, records=all_tokens * 6 + two_tokens * 6), tmp_path)
    # The hot columns are at first the wrong ones, and then hold nearly all of the gradient.
    assert changing.series("update_interval") == [3] * 6 + [2] + [4] * 5
    assert sum(changing.series("reselected_columns")[6:]) > 0


# Each of these is the rule with one mistake. A comparison that passed them would show nothing.


class NoDelay(ZenFlow):
    def __init__(self, model, job):
        super().__init__(model, replace(job, zenflow=job.zenflow | {"overlap_step": False}))


class WindowsEndTogether(ZenFlow):
    def window_is_over(self, unit, t, S):
        return t % S == 0


class SquareOfTheSum(ZenFlow):
    def summed_squares(self, G, Q, N):
        return G.square()


class LowerCap(ZenFlow):
    most_r = 1


class UnclippedWindows(ZenFlow):
    def accumulate(self, unit, clip):
        super().accumulate(unit, 1)


class OtherSmoothing(ZenFlow):
    smoothing = 0.5


class MomentsResetAtReselection(ZenFlow):
    def reselect(self, matrix):
        incoming = self.best(matrix.score) & ~matrix.hot
        matrix.m[incoming] = 0
        return super().reselect(matrix)


class OpenWindowsDropped(ZenFlow):
    def finish(self, t):
        self.drop_look_ahead()
        self.publish()


class NoLookAhead(ZenFlow):
    def look_ahead(self, N):
        return 0


class AdamWsOwnMomentum(ZenFlow):
    def cold_beta1(self):
        return self.job.betas[0]


class LookAheadLeftIn(ZenFlow):
    def drop_look_ahead(self):
        pass


@pytest.fixture(scope="module")
def job_and_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zenflow")
    job = zenflow_job("gpt2", folder)
    return job, follow_the_rule(job, folder)


@pytest.mark.parametrize("mistake", ZenFlow.__subclasses__())
def test_a_rule_with_one_mistake_does_not_match(mistake, job_and_run):
    job, found = job_and_run
    wrong = train_with_torch(job, mistake)
    assert all(torch.isfinite(tensor).all() for tensor in wrong.weights.values())
    with pytest.raises(AssertionError):
        assert_weights_agree(found, wrong, job)
