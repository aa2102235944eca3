"""Trains a model from scratch for a few steps, for deepspeed_memory.py to watch.

usage: deepspeed_subject.py JOB RESULT

JOB is a zf job in JSON, with a `config` and config.json keys for its `model`. RESULT gets the bytes
of the tensors that would be on the GPU if there were one.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import deepspeed
import torch
from transformers import AutoConfig, AutoModelForCausalLM


def device_bytes(engine: Any) -> int:
    """The weights, DeepSpeed's device buffers, ZenFlow's own, and one gradient in flight."""
    zero = engine.optimizer
    weights = list(engine.module.parameters())
    tensors = [*weights, zero.temp_grad_buffer_for_gpu_offload, max(weights, key=torch.numel)]
    if hasattr(zero, "selective_optimizer"):
        for state in zero.selective_optimizer.state.values():
            tensors += state.values()
        # ZenFlow's matrices are transposed, so what is meant as a flat view of each is a copy.
        tensors += [each._hp_mapping.lp_fragment for each in weights if not each.is_contiguous()]
    bucket = zero.reduce_bucket_size * weights[0].element_size()
    return int(bucket + sum(tensor.nbytes for tensor in tensors))


def train(job: dict[str, Any]) -> int:
    dtype = torch.bfloat16 if job["precision"] == "bf16" else torch.float32
    shape = AutoConfig.for_model(**job["model"])
    model = AutoModelForCausalLM.from_config(shape, dtype=dtype)
    engine, *_ = deepspeed.initialize(
        model=model, model_parameters=model.parameters(), config=job["config"]
    )
    for _ in range(job["steps"]):
        ids = torch.randint(shape.vocab_size, (1, job["seq_len"]))
        engine.backward(engine(input_ids=ids, labels=ids, use_cache=False).loss)
        engine.step()
    return device_bytes(engine)


def main() -> None:
    job, result = map(Path, sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        torch.distributed.init_process_group(
            "gloo", init_method=f"file://{folder}/rendezvous", rank=0, world_size=1
        )
        result.write_text(str(train(json.loads(job.read_text()))))


if __name__ == "__main__":
    main()
