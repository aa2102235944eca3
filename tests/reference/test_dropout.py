"""A model's own dropout against transformers'. The masks differ, so distributions are compared."""

import json
import statistics
from dataclasses import replace

import pytest
import torch

from runs import Job, assert_events_agree, load_model, train_with_zf
from small_models import draw_records, save_model
from torch_training import backward, gradient_norm

DRAWS = 150


def job_with(name, rates, folder):
    """The labels are the model's own answers, so that any noise raises the loss."""
    path = save_model(name, folder / "model")
    config = json.loads((path / "config.json").read_text())
    (path / "config.json").write_text(json.dumps(config | rates))
    [record] = draw_records(name, [40])
    answers = load_model(path)(torch.tensor([record["input_ids"]])).logits[0].argmax(1)
    record["labels"] = [-100, *answers[:-1].tolist()]
    return Job(path, [record], batch=1, steps=DRAWS, lr=0.0)


def are_alike(found, expected):
    """Whether the means are within four standard errors."""
    variance = sum(statistics.variance(each) / len(each) for each in (found, expected))
    return abs(statistics.mean(found) - statistics.mean(expected)) < 4 * variance**0.5


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("gpt2", "embd_pdrop"),
        ("gpt2", "resid_pdrop"),
        ("gpt2", "attn_pdrop"),
        ("neox", "hidden_dropout"),
        ("opt-350m", "dropout"),
        ("phi3", "resid_pdrop"),
        ("gemma2", "attention_dropout"),
    ],
)
def test_losses_and_gradients_spread_as_transformers_do(name, key, tmp_path):
    job = job_with(name, {key: 0.3}, tmp_path)
    model = load_model(job.model).train()
    torch.manual_seed(0)
    draws = [(backward(model, job.records), gradient_norm(model)) for _ in range(DRAWS)]
    losses, norms = zip(*draws, strict=True)

    run = train_with_zf(job, tmp_path)
    assert are_alike(run.series("loss"), losses)
    assert are_alike(run.series("grad_norm"), norms)
    assert statistics.stdev(run.series("loss")) == pytest.approx(statistics.stdev(losses), rel=0.3)

    weaker = train_with_zf(job_with(name, {key: 0.15}, tmp_path), tmp_path)
    assert not are_alike(weaker.series("loss"), losses)


def test_evaluations_and_a_rate_of_0_drop_nothing(tmp_path):
    job = job_with(
        "gpt2", dict.fromkeys(["embd_pdrop", "resid_pdrop", "attn_pdrop"], 0.3), tmp_path
    )
    job = replace(job, steps=1, eval_records=job.records)
    exact = [{"loss": backward(load_model(job.model), job.records)}]
    assert_events_agree(train_with_zf(job, tmp_path).evaluations[-1:], exact, 1e-5)
    assert_events_agree(
        train_with_zf(replace(job, keys={"dropout": 0}), tmp_path).steps, exact, 1e-5
    )
