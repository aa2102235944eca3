"""--task classify against transformers' models for sequence classification."""

import json
import random
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForSequenceClassification
from transformers.models.auto import modeling_auto

from runs import (
    TOLERANCE,
    Job,
    assert_runs_agree,
    assert_tensors_agree,
    load_model,
    train_with_zf,
    weights_of,
)
from small_models import CONFIGS, draw_records, save_model, short_lengths
from test_gradients import assert_gradients_agree
from torch_training import predict, train_with_torch
from zenflow_rule import ZenFlow

PADDING = 7
WITH_CLASSIFIER = modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES
MODELS = [name for name, config in CONFIGS.items() if config["model_type"] in WITH_CLASSIFIER]


def classification(name, folder, lengths, classes=3, **settings):
    """Every third record ends in padding, which the head must look past."""
    draw = random.Random(len(lengths))
    records = [
        {
            "input_ids": record["input_ids"] + [PADDING] * 2 * (i % 3 == 2),
            "label": i if i < classes else draw.randrange(classes),
        }
        for i, record in enumerate(draw_records(name, lengths))
    ]
    model = save_model(name, folder / "model", num_labels=classes, pad_token_id=PADDING)
    keys = {"task": "classify"} | settings.pop("keys", {})
    return Job(model, records, **({"batch": len(records), "keys": keys} | settings))


@pytest.mark.parametrize("name", MODELS)
def test_loss_and_gradients_are_transformers(name, tmp_path):
    job = classification(name, tmp_path, [300, 1, 9, 290, 24, 2], micro_batch=2)
    assert_gradients_agree(job, tmp_path)


def test_more_classes_than_the_layout_first_has_room_for(tmp_path):
    assert_gradients_agree(classification("gpt2", tmp_path, [3] * 70, classes=70), tmp_path)


@pytest.mark.parametrize(("name", "classes"), [("gpt2", 2), ("qwen3", 4)])
def test_runs_and_their_metrics_follow_torch_in_every_mode(name, classes, tmp_path):
    settings = {"batch": 6, "micro_batch": 1, "steps": 6, "keys": {"passes": 6}}
    job = classification(name, tmp_path, short_lengths(18) + [300, 250, 9], classes, **settings)
    job.eval_records = job.records[::-1]
    expected = train_with_torch(job)
    assert 0 < expected.evaluations[-1]["matthews_correlation"] < 1
    for job.offload in (False, True):
        assert_runs_agree(train_with_zf(job, tmp_path), expected, job)
    # The reference keeps all of the head hot, and leaves it out of the automatic interval.
    job.zenflow = {"topk_ratio": 0.3, "update_interval": "auto", "overlap_step": True}
    job.zenflow |= {"select_strategy": "auto"}
    assert_runs_agree(train_with_zf(job, tmp_path), train_with_torch(job, ZenFlow), job)


@pytest.mark.parametrize("name", ["gpt2", "llama2"])
def test_a_language_model_becomes_a_classifier_that_takes_padded_batches(name, tmp_path):
    job = classification(name, tmp_path, short_lengths(9), steps=1, lr=0.0)
    job = replace(job, model=save_model(name, tmp_path / "language"), eval_records=job.records)
    for record in job.records:
        record["label"] = ["no", "perhaps", "yes"][record["label"]]
    run = train_with_zf(job, tmp_path)

    head = run.weights.pop("score.weight")
    assert head.std() == pytest.approx(0.02, rel=0.3)
    body = weights_of(load_model(job.model))
    body.pop("lm_head.weight", None)
    assert_tensors_agree(run.weights, body, 0)

    model = AutoModelForSequenceClassification.from_pretrained(run.output).eval()
    assert model.config.pad_token_id == model.config.eos_token_id
    rows = [torch.tensor(record["input_ids"]) for record in job.records]
    ids = torch.nn.utils.rnn.pad_sequence(rows, True, model.config.pad_token_id)
    labels = torch.tensor([model.config.label2id[record["label"]] for record in job.records])
    loss = model(ids, labels=labels).loss.item()
    assert run.evaluations[-1]["loss"] == pytest.approx(loss, rel=TOLERANCE)


def test_a_saved_classifier_keeps_its_order_of_classes(tmp_path):
    job = classification("gpt2", tmp_path, short_lengths(9), steps=1)
    job.records = [record for record in job.records if record["label"] != 1]
    loss = torch.nn.functional.cross_entropy(*predict(load_model(job.model), job.records)).item()

    names = ["yes", "perhaps", "no"]
    config = json.loads((job.model / "config.json").read_text())
    config |= {"id2label": dict(enumerate(names)), "label2id": {}}
    (job.model / "config.json").write_text(json.dumps(config))
    for record in job.records:
        record["label"] = names[record["label"]]
    run = train_with_zf(job, tmp_path)
    assert run.series("loss") == [pytest.approx(loss, rel=TOLERANCE)]
    assert load_model(run.output).config.label2id == {"yes": 0, "perhaps": 1, "no": 2}
