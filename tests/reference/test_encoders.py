"""Small BERT and RoBERTa models, and regression, against transformers."""

import json
import random
import subprocess
from dataclasses import replace

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

from locations import BIN
from runs import (
    TOLERANCE,
    Job,
    assert_runs_agree,
    assert_tensors_agree,
    json_lines_from,
    load_model,
    train_with_zf,
    write_config,
)
from small_models import save_model, short_lengths
from test_gradients import assert_gradients_agree
from test_inference import run
from test_lora import adapt, assert_same_logits, assert_training_agrees, export, kept
from torch_training import backward, evaluate, predict, train_with_torch
from zenflow_rule import ZenFlow

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

VOCAB = 601
BERT = {
    "model_type": "bert",
    "num_hidden_layers": 2,
    "hidden_size": 21,
    "num_attention_heads": 3,
    "intermediate_size": 37,
    "vocab_size": VOCAB,
    "max_position_embeddings": 311,
    "type_vocab_size": 3,
    "hidden_dropout_prob": 0,
    "attention_probs_dropout_prob": 0,
}
ENCODERS = {
    "bert": BERT,
    "roberta": BERT
    | {"model_type": "roberta", "type_vocab_size": 1, "pad_token_id": 4, "layer_norm_eps": 1e-3},
}
each_encoder = pytest.mark.parametrize("name", ENCODERS)


def save_encoder(name, folder, kind=transformers.AutoModelForSequenceClassification, **settings):
    model = kind.from_config(transformers.AutoConfig.for_model(**ENCODERS[name] | settings))
    generator = torch.Generator().manual_seed(1)
    for key, tensor in model.named_parameters():
        mean = key.endswith("LayerNorm.weight")
        tensor.data.normal_(mean, 0.2, generator=generator)
    model.save_pretrained(folder)
    return folder


def draw_labelled(name, lengths, classes):
    """The first few ids, which include the padding token, are common. One class gives values."""
    draw, records = random.Random(len(lengths)), []
    for index, length in enumerate(lengths):
        ids = [draw.randrange(draw.choice([6, VOCAB])) for _ in range(length)]
        label = index % classes if classes > 1 else draw.randrange(-3, 9) / 4
        records.append({"input_ids": ids, "label": label})
        if name == "bert" and index % 4:
            records[-1]["token_type_ids"] = sorted(draw.choices(range(3), k=length))
    return records


def labelled_job(name, folder, lengths, classes=3, model=None, **settings):
    """An encoder's task is that of its saved head."""
    keys = settings.pop("keys", {})
    if name in ENCODERS:
        saved = save_encoder(name, folder / "model", num_labels=classes, **model or {})
    else:
        saved = save_model(name, folder / "model", num_labels=classes, pad_token_id=4)
        keys |= {"task": "regress"}
    records = draw_labelled(name, lengths, classes)
    return Job(saved, records, **{"batch": len(records), "keys": keys} | settings)


@pytest.mark.parametrize(
    ("name", "classes", "keys"),
    [
        ("bert", 3, {}),
        ("bert", 1, {"recompute": True, "passes": 3}),
        ("roberta", 3, {"recompute": True, "passes": 3}),
        ("roberta", 1, {}),
        ("qwen3", 1, {}),
    ],
    ids=str,
)
def test_loss_and_gradients_are_transformers(name, classes, keys, tmp_path):
    lengths = [306, 1, 9, 290, 129, 2]
    job = labelled_job(name, tmp_path, lengths, classes, micro_batch=1, keys=keys)
    assert_gradients_agree(job, tmp_path)


def test_a_biased_head_may_be_finished_in_slices(tmp_path):
    job = labelled_job("bert", tmp_path, [3] * 200, classes=200, keys={"recompute_head": True})
    assert_gradients_agree(job, tmp_path)


@pytest.mark.parametrize(("name", "classes"), [("bert", 1), ("roberta", 3), ("gpt2", 1)])
def test_ten_steps_and_their_metrics_follow_torch_in_every_mode(name, classes, tmp_path):
    job = labelled_job(name, tmp_path, short_lengths(14), classes, batch=4, micro_batch=1)
    job.eval_records = job.records[::-1]
    expected = train_with_torch(job)
    for job.offload in (False, True):
        assert_runs_agree(train_with_zf(job, tmp_path), expected, job)
    job.zenflow = {"topk_ratio": 0.3, "update_interval": 4, "overlap_step": True}
    job.zenflow |= {"select_strategy": "step", "select_interval": 4}
    assert_runs_agree(train_with_zf(job, tmp_path), train_with_torch(job, ZenFlow), job)


@each_encoder
def test_with_the_same_masks_dropout_gives_transformers_gradients(name, tmp_path, monkeypatch):
    """A mask is known by its layer and node, in the order in which transformers draws them."""
    places = [(0, 1), (0, 5), (0, 10), (1, 4), (1, 9)]
    places += [(2, 4)] if name == "bert" else [(2, 2), (2, 5)]
    rates = {"hidden_dropout_prob": 0.25} | ({"classifier_dropout": 0.5} if name == "bert" else {})
    job = labelled_job(name, tmp_path, [7, 30, 3, 19], model=rates, micro_batch=1)
    for record in job.records:
        record["input_ids"] = [5 + id % 500 for id in record["input_ids"]]
    masks = ((record, *place) for record in range(4) for place in places)
    first_position = 1 if name == "roberta" else 0

    def drop(module, x):
        record, layer, node = next(masks)
        rows = first_position + x[..., 0].numel()
        mask = kept(1, layer, node, record, (rows, x.shape[-1]), module.p)[first_position:]
        return x * mask / (1 - module.p)

    monkeypatch.setattr(torch.nn.Dropout, "forward", drop)
    assert_gradients_agree(job, tmp_path)


@pytest.mark.parametrize(("name", "task"), [("bert", "regress"), ("roberta", None)])
def test_a_masked_language_model_gets_a_head_as_in_transformers(name, task, tmp_path):
    base = save_encoder(name, tmp_path / "base", transformers.AutoModelForMaskedLM)
    records = draw_labelled(name, short_lengths(6), 1 if task else 5)
    job = Job(base, records, batch=6, steps=1, lr=0.0, keys={"task": task} if task else {})
    found = train_with_zf(job, tmp_path)
    config = json.loads((found.output / "config.json").read_text())
    assert config["problem_type"] == ("regression" if task else "single_label_classification")
    assert found.series("loss") == [
        pytest.approx(backward(load_model(found.output), records), rel=TOLERANCE)
    ]

    stored = load_file(base / "model.safetensors")
    new = [key for key in found.weights if key not in stored]
    assert len(new) == 4
    for key, tensor in found.weights.items():
        if key in stored:
            assert torch.equal(tensor, stored[key])
        elif key.endswith("bias"):
            assert not tensor.any()
        else:
            assert tensor.std() == pytest.approx(0.02, rel=0.4)


@pytest.mark.parametrize(("name", "classes"), [("bert", 1), ("roberta", 3)])
def test_an_adapter_trains_as_in_peft_loads_there_again_and_merges(name, classes, tmp_path):
    job = labelled_job(name, tmp_path, short_lengths(30), classes, batch=3)
    model = adapt(load_model(job.model), tmp_path / "start", task_type="SEQ_CLS")
    output = assert_training_agrees(model, replace(job, model=tmp_path / "start"), tmp_path)
    loaded = peft.PeftModel.from_pretrained(load_model(job.model), output)
    assert_same_logits(loaded, model, job.records)
    assert_same_logits(export(output, tmp_path / "merged"), model, job.records)


@each_encoder
def test_a_new_adapter_has_pefts_tensors_and_carries_its_head(name, tmp_path):
    base = save_encoder(name, tmp_path / "base", transformers.AutoModelForPreTraining)
    records = draw_labelled(name, short_lengths(6), 3)
    job = Job(base, records, batch=6, steps=2, lr=0.1, keys={"lora": {"rank": 3}})
    json_lines_from(BIN / "zf-train", "--config", write_config(job, tmp_path))
    output = tmp_path / "output"
    loaded = peft.AutoPeftModelForSequenceClassification.from_pretrained(output, num_labels=3)
    [event] = run("eval", output, records, tmp_path)
    assert event["loss"] == pytest.approx(evaluate(loaded, records, 0)["loss"], rel=TOLERANCE)

    fresh = transformers.AutoModelForSequenceClassification.from_pretrained(base, num_labels=3)
    adapt(fresh, tmp_path / "peft", task_type="SEQ_CLS")
    found, expected = (
        {key: value.shape for key, value in load_file(tmp_path / each).items()}
        for each in ("output/adapter_model.safetensors", "peft/adapter_model.safetensors")
    )
    assert found == expected


def test_eval_and_predict_give_a_regressors_values(tmp_path):
    job = labelled_job("bert", tmp_path, short_lengths(20), classes=1)
    model = load_model(job.model)
    rows = run("predict", job.model, [*job.records, {"input_ids": [], "label": 0}], tmp_path)
    assert rows.pop() == {"value": None}
    values = {"values": torch.tensor([[row["value"]] for row in rows])}
    assert_tensors_agree(values, {"values": predict(model, job.records)[0].detach()}, TOLERANCE)
    [event] = run("eval", job.model, job.records, tmp_path, "--global-batch", 8)
    expected = evaluate(model, job.records, 0)
    assert {key: event[key] for key in expected} == pytest.approx(expected, rel=TOLERANCE)
    assert "accuracy" not in event


def test_a_missing_pooler_is_not_drawn_for_an_adapter_which_would_lose_it(tmp_path):
    base = save_encoder("bert", tmp_path / "base", transformers.AutoModelForMaskedLM)
    job = Job(base, draw_labelled("bert", [3, 4], 2), batch=2, keys={"lora": True})
    command = [BIN / "zf-train", "--config", write_config(job, tmp_path)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert "bert.pooler.dense.weight" in result.stderr
