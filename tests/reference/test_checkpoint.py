"""A checkpoint, and the logs of a resumed run, as other programs read them."""

import shutil

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from checkpoint_reader import Checkpoint
from locations import BIN, ROOT
from runs import Job, assert_tensors_agree, json_lines_from, write_config
from small_models import draw_records, save_model


def train(folder, *flags, **config):
    if not (folder / "model").exists():
        save_model("qwen3", folder / "model")
    job = Job(folder / "model", draw_records("qwen3", [3] * 4), batch=2, steps=4, config=config)
    json_lines_from(BIN / "zf-train", "--config", write_config(job, folder), *flags)


def by_column(name, weights):
    return weights.T if name.endswith("proj.weight") else torch.atleast_2d(weights)


def test_the_master_weights_are_the_models_by_column(tmp_path):
    train(tmp_path, "--save-every", 4)
    model = load_file(tmp_path / "output/model.safetensors")
    master = load_file(tmp_path / "output/checkpoints/step-4/master.safetensors")
    assert master.keys() == model.keys()
    for name, weights in model.items():
        assert torch.equal(master[name], by_column(name, weights)), name


def zenflow_checkpoint(parent, steps, precision="bf16", **keys):
    """Of a run in which a third of the units end a window in each step."""
    model = parent / "model"
    if not model.exists():
        save_model("qwen3", model)
    folder = parent / "-".join(map(str, [steps, *keys.values()]))
    folder.mkdir()
    zenflow = {"topk_ratio": 0.25, "update_interval": 3, "overlap_step": True}
    job = Job(model, draw_records("qwen3", [9] * 4), batch=2, steps=steps, zenflow=zenflow)
    job.keys, job.lr = keys, 1e-4
    job.config = {precision: {"enabled": True}}
    if precision == "fp16":
        job.config["fp16"]["loss_scale"] = 128
    json_lines_from(BIN / "zf-train", "--config", write_config(job, folder))
    return Checkpoint(folder / f"output/checkpoints/step-{steps}")


def joined(tensors):
    return {"all": torch.cat([tensor.flatten() for tensor in tensors.values()])}


# Step 1's update reaches the cold weights only after step 2's backward. So up to step 2, neither
# the format nor the look-ahead changes them in a gradient.


def test_taking_the_look_ahead_out_gives_the_weights_of_a_run_without_one(tmp_path):
    ahead = zenflow_checkpoint(tmp_path, 2, optimizer_state="fp32", look_ahead=True)
    plain = zenflow_checkpoint(tmp_path, 2, optimizer_state="fp32", look_ahead=False)
    expected = plain.numbers("master")
    assert_tensors_agree(ahead.true_weights(), expected, 1e-6)
    with pytest.raises(AssertionError):
        assert_tensors_agree(ahead.numbers("master"), expected, 1e-4)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_compact_state_reads_as_fp32_state_within_its_rounding(tmp_path, precision):
    compact = zenflow_checkpoint(tmp_path, 2, precision, optimizer_state="compact")
    wide = zenflow_checkpoint(tmp_path, 2, precision, optimizer_state="fp32")
    # Three bits of mantissa err by under 3% on average, and a second moment squares that.
    for array in ["gradient", "accumulator", "first_moments", "second_moments"]:
        found, expected = joined(compact.numbers(array)), joined(wide.numbers(array))
        assert_tensors_agree(found, expected, 0.1 if array == "second_moments" else 0.05)
    # A step of 1e-4 is less than the last place of most weights, so this takes their remainders.
    start = load_file(tmp_path / "model/model.safetensors")
    moves = [
        {name: weights[name] - by_column(name, start[name]) for name in start}
        for weights in (compact.true_weights(), wide.true_weights())
    ]
    assert_tensors_agree(*map(joined, moves), 0.05)


@pytest.mark.parametrize("version", [1, 2])
def test_an_export_has_a_stored_checkpoints_true_weights(tmp_path, version):
    folder = ROOT / f"tests/fixtures/checkpoint-{version}/saved/checkpoints/step-4"
    json_lines_from(BIN / "zf-train", "export", "--output", tmp_path / "model", folder)
    exported = load_file(tmp_path / "model/model.safetensors")
    expected = Checkpoint(folder).true_weights()
    assert exported.keys() == expected.keys()
    for name, weights in exported.items():
        assert torch.equal(by_column(name, weights), expected[name].to(weights.dtype)), name


def test_tensorboard_shows_a_step_that_was_taken_again_once(tmp_path):
    block = {"enabled": True, "output_path": str(tmp_path), "job_name": "logs"}
    train(tmp_path, "--save-every", 2, tensorboard=block)
    shutil.rmtree(tmp_path / "output/checkpoints/step-4")
    # Files are read in the order of their names, which within one second is that of process ids.
    (first,) = (tmp_path / "logs").iterdir()
    first.rename(first.with_name("events.out.tfevents.0"))
    train(tmp_path, "--resume", tensorboard=block)
    board = EventAccumulator(str(tmp_path / "logs")).Reload()
    assert [point.step for point in board.Scalars("Train/Samples/train_loss")] == [2, 4, 6, 8]
