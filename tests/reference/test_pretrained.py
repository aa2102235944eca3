"""Pretrained DistilGPT2 on real text, against transformers."""

from dataclasses import replace

import pytest
from transformers import AutoTokenizer

from locations import BIN, ROOT
from runs import (
    BF16_TOLERANCE,
    TOLERANCE,
    Job,
    assert_events_agree,
    json_lines_from,
    load_model,
    train_with_zf,
)
from torch_training import evaluate, train_with_torch

MODEL = "distilbert/distilgpt2"
TEXT = ROOT / "examples" / "lighthouse.txt"


@pytest.fixture(scope="module")
def tokens():
    try:
        tokenizer = AutoTokenizer.from_pretrained(MODEL)
    except OSError:
        pytest.skip(f"{MODEL} is not cached and cannot be downloaded")
    return tokenizer(TEXT.read_text())["input_ids"]


@pytest.fixture(scope="module")
def job(tokens):
    records = [{"input_ids": tokens[first:end]} for first, end in [(0, 150), (150, 187)]]
    return Job(
        MODEL, records, batch=2, steps=3, lr=2e-5, eps=1e-8, offload=True, keys={"dropout": 0}
    )


@pytest.fixture(scope="module")
def expected(job):
    return train_with_torch(job)


def test_fp32_follows_transformers(job, expected, tmp_path):
    assert_events_agree(train_with_zf(job, tmp_path).steps, expected.steps, TOLERANCE)


def test_bf16_gives_transformers_losses(job, expected, tmp_path):
    found = train_with_zf(replace(job, bf16=True), tmp_path)
    assert found.series("loss") == pytest.approx(expected.series("loss"), rel=BF16_TOLERANCE)


def test_the_example_writes_a_better_model_that_transformers_loads(tokens, tmp_path):
    output = tmp_path / "output"
    command = [BIN / "zf-train", "--config", ROOT / "examples" / "distilgpt2" / "ds.json"]
    command += ["--model", MODEL, "--data", TEXT, "--output", output]
    command += ["--seq-len", 64, "--global-batch", 2, "--no-shuffle", "--steps", 2, "--dropout", 0]
    first = next(event for event in json_lines_from(*command) if event["event"] == "step")

    assert AutoTokenizer.from_pretrained(output)(TEXT.read_text())["input_ids"] == tokens
    batch = json_lines_from(*command[:5], "--data", TEXT, "--seq-len", 64, "--print-tokens")[:2]
    assert batch[0]["input_ids"] == tokens[:64]
    before, after = (evaluate(load_model(model), batch, 0)["loss"] for model in (MODEL, output))
    assert first["loss"] == pytest.approx(before, rel=BF16_TOLERANCE)
    assert after < before - 0.05
