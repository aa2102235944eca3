"""The loss and every gradient of one step, against transformers in fp32."""

import json

import pytest
import torch

from locations import PROBES
from runs import (
    TOLERANCE,
    Job,
    assert_tensors_agree,
    json_lines_from,
    load_model,
    weights_of,
    write_config,
)
from small_models import CONFIGS, POSITIONS, draw_records, save_model
from torch_training import backward

SHORT = [17, 9, 2, 31, 24, 5]
# Attention works in blocks of 128 tokens, and the loss in chunks of 512.
LONG = [129, POSITIONS, 128, 3, 257, 127, 256]


def assert_gradients_agree(job, folder):
    output = folder / "gradients"
    output.mkdir()
    [printed] = json_lines_from(PROBES / "gradients", write_config(job, folder), output)

    model = load_model(job.model)
    assert printed["loss"] == pytest.approx(backward(model, job.records), rel=TOLERANCE)
    expected = {name: tensor.grad for name, tensor in model.named_parameters()}
    # Files have the published names, so transformers renames and stacks them.
    model.config.save_pretrained(output)
    assert_tensors_agree(weights_of(load_model(output)), expected, TOLERANCE)


def one_batch(name, model, lengths, **settings):
    return Job(model, draw_records(name, lengths), batch=len(lengths), steps=1, **settings)


@pytest.mark.parametrize("lengths", [SHORT, LONG], ids=["short", "long"])
@pytest.mark.parametrize("name", CONFIGS)
def test_packed_records_give_transformers_gradients(name, lengths, tmp_path):
    model = save_model(name, tmp_path / "model")
    assert_gradients_agree(one_batch(name, model, lengths), tmp_path)


@pytest.mark.parametrize("name", CONFIGS)
def test_recomputed_micro_batches_of_unequal_length_add_up(name, tmp_path):
    model = save_model(name, tmp_path / "model")
    job = one_batch(name, model, LONG + SHORT[:2], micro_batch=3, keys={"recompute": True})
    assert_gradients_agree(job, tmp_path)


@pytest.mark.parametrize("passes", [1, 3])
@pytest.mark.parametrize("name", ["llama2", "mistral"])
def test_a_head_that_is_finished_in_slices_gets_the_same_gradient(name, passes, tmp_path):
    model = save_model(name, tmp_path / "model")
    keys = {"recompute_head": True, "passes": passes}
    job = one_batch(name, model, LONG + SHORT[:2], micro_batch=1, keys=keys)
    assert_gradients_agree(job, tmp_path)


@pytest.mark.parametrize("lengths", [[2], [256, 256], [256, 255, 2], [171] * 6], ids=str)
def test_a_batch_may_end_anywhere_in_a_chunk_of_the_loss(lengths, tmp_path):
    model = save_model("gpt2", tmp_path / "model")
    assert_gradients_agree(one_batch("gpt2", model, lengths), tmp_path)


@pytest.mark.parametrize("name", ["gpt2", "llama2", "smollm2"])
def test_the_padding_token_gets_the_gradient_that_transformers_gives_it(name, tmp_path):
    model = save_model(name, tmp_path / "model")
    job = one_batch(name, model, SHORT)
    config = json.loads((model / "config.json").read_text())
    config["pad_token_id"] = job.records[0]["input_ids"][0]
    (model / "config.json").write_text(json.dumps(config))
    assert_gradients_agree(job, tmp_path)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", ["gpt2", "qwen3"])
def test_sharded_weights_of_any_type_give_transformers_gradients(name, dtype, tmp_path):
    model = save_model(name, tmp_path / "model", dtype, shard_size="10KB")
    assert len(list(model.glob("*.safetensors"))) > 2
    assert_gradients_agree(one_batch(name, model, SHORT), tmp_path)
