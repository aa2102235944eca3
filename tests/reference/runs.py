"""A training job, zf-train's run of it, and what it means for two runs to agree."""

import json
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSequenceClassification

from locations import BIN

TOLERANCE = 1e-4
BF16_TOLERANCE = 2e-2
# Of the distance that a tensor has moved. Ten steps move it by about a hundredth of its size, so
# this is ten times as strict as TOLERANCE of the weights themselves.
MOVEMENT_TOLERANCE = 1e-3


@dataclass
class Job:
    model: Path | str
    records: list
    batch: int
    steps: int = 10
    micro_batch: int | None = None
    lr: float = 1e-3
    betas: tuple = (0.9, 0.999)
    # GPT-2's key bias has no gradient but rounding noise, which Adam divides by epsilon. At 1e-6
    # that already puts torch's own fp32 run further than MOVEMENT_TOLERANCE from its fp64 run.
    eps: float = 1e-5
    weight_decay: float = 0.0
    clip: float = 1.0
    bf16: bool = False
    offload: bool = False
    zenflow: dict | None = None
    eval_records: list | None = None
    eval_every: int | None = None
    keys: dict = field(default_factory=dict)  # job keys that must not change the results
    config: dict = field(default_factory=dict)  # more blocks of ds.json


@dataclass
class Run:
    steps: list  # step events
    evaluations: list  # eval events
    weights: dict
    output: Path | None = None

    def series(self, key):
        return [step.get(key) for step in self.steps]


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def write_config(job, folder):
    all_records = job.records + (job.eval_records or [])
    keys = {
        "model": str(job.model),
        "data": write_records(folder / "train.jsonl", job.records),
        "output": str(folder / "output"),
        "steps": job.steps,
        # No longer than need be, or every batch would be packed into one micro-batch.
        "seq_len": max(len(record["input_ids"]) for record in all_records),
        "shuffle": False,
    }
    if job.eval_records:
        keys["eval_data"] = write_records(folder / "eval.jsonl", job.eval_records)

    zero = {"stage": 0}
    if job.offload or job.zenflow is not None:
        zero = {"stage": 2, "offload_optimizer": {"device": "cpu"}}
    if job.zenflow is not None:
        zero["zenflow"] = job.zenflow

    adamw = {key: getattr(job, key) for key in ("lr", "betas", "eps", "weight_decay")}
    config = {
        "zf": keys | job.keys,
        "train_batch_size": job.batch,
        "train_micro_batch_size_per_gpu": job.micro_batch or job.batch,
        "optimizer": {"type": "AdamW", "params": adamw},
        "gradient_clipping": job.clip,
        "bf16": {"enabled": job.bf16},
        "zero_optimization": zero,
    }
    (folder / "ds.json").write_text(json.dumps(config | job.config, indent=1))
    return folder / "ds.json"


def json_lines_from(*command):
    result = subprocess.run(
        list(map(str, command)),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def load_model(folder, dtype=torch.float32):
    """Fails if transformers misses a tensor or finds one too many. Dropout is off."""
    classifies = "Classification" in AutoConfig.from_pretrained(folder).architectures[0]
    kind = AutoModelForSequenceClassification if classifies else AutoModelForCausalLM
    model, report = kind.from_pretrained(
        folder, dtype=dtype, output_loading_info=True, experts_implementation="eager"
    )
    assert not any(report.values()), report
    return model.eval()


def weights_of(model):
    return {name: tensor.detach() for name, tensor in model.named_parameters()}


def train_with_zf(job, parent):
    folder = Path(tempfile.mkdtemp(dir=parent))
    flags = ["--eval-every", job.eval_every] if job.eval_every else []
    events = json_lines_from(BIN / "zf-train", "--config", write_config(job, folder), *flags)
    assert events[-1]["event"] == "end"
    steps = [event for event in events if event["event"] == "step"]
    assert job.keys.get("passes", 1) == 1 or any(step["passes"] > 1 for step in steps)
    return Run(
        steps=steps,
        evaluations=[event for event in events if event["event"] == "eval"],
        weights=weights_of(load_model(folder / "output", dtype="auto")),
        output=folder / "output",
    )


def with_key_biases_joined(tensors):
    """Softmax ignores a key bias that RoPE does not turn, so its gradient is only rounding noise.
    It is judged as a part of the query's, as it is where the two are one tensor."""
    joined = dict(tensors)
    for name in filter(re.compile(r"(self\.key|decoder.*k_proj)\.bias$").search, tensors):
        query = name.replace(".key.", ".query.").replace(".k_proj.", ".q_proj.")
        joined[query] = torch.cat([joined[query], joined.pop(name)])
    return joined


def assert_tensors_agree(found, expected, tolerance):
    """Each tensor is judged against its own size, so a small one cannot hide behind a large one."""
    assert found.keys() == expected.keys()
    found, expected = with_key_biases_joined(found), with_key_biases_joined(expected)
    errors = {
        name: float((found[name] - tensor).norm() / tensor.norm())
        for name, tensor in expected.items()
    }
    assert {name: error for name, error in errors.items() if not error <= tolerance} == {}


def assert_events_agree(found, expected, tolerance):
    """Of the fields that the reference gives, counts are exact and the rest within tolerance."""
    assert len(found) == len(expected)
    for event, reference in zip(found, expected, strict=True):
        assert {key: event.get(key) for key in reference} == {
            key: pytest.approx(value, rel=tolerance) if isinstance(value, float) else value
            for key, value in reference.items()
        }


def assert_weights_agree(found, expected, job):
    start = weights_of(load_model(job.model))

    def movement(run):
        return {name: tensor - start[name] for name, tensor in run.weights.items()}

    assert_tensors_agree(found.weights, expected.weights, TOLERANCE)
    assert_tensors_agree(movement(found), movement(expected), MOVEMENT_TOLERANCE)


def assert_runs_agree(found, expected, job):
    assert_events_agree(found.steps, expected.steps, TOLERANCE)
    assert_events_agree(found.evaluations, expected.evaluations, TOLERANCE)
    assert_weights_agree(found, expected, job)
