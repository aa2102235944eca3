"""Trains on the CPU with DeepSpeed or plain PyTorch, and prints step events as zf-train does.

usage: training.py deepspeed|pytorch stock|tuned DS_JSON

The job is the file's "zf" block, whose data holds `input_ids` records of one length. Tuned, GPT-2's
activation is one kernel and not eight. scripts/bench/train sets up the environment.
"""

import itertools
import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

import torch
from transformers import AutoConfig, AutoModelForCausalLM

Step = Callable[[torch.Tensor], torch.Tensor]


class LossOnly(torch.nn.Module):
    """DeepSpeed scales the gradient of every tensor that a module returns, so return one."""

    def __init__(self, name: str, tuned: bool) -> None:
        super().__init__()
        config = AutoConfig.from_pretrained(name)
        if tuned and getattr(config, "activation_function", None) == "gelu_new":
            config.activation_function = "gelu_pytorch_tanh"
        self.model = AutoModelForCausalLM.from_pretrained(
            name, config=config, dtype=torch.float32, attn_implementation="sdpa"
        )
        # zf applies no dropout, so the peer does not pay for it either.
        for module in self.model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = 0.0

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        loss: torch.Tensor = self.model(input_ids=ids, labels=ids, use_cache=False).loss
        return loss


def deepspeed_step(model: LossOnly, config: dict[str, Any], folder: str) -> Step:
    import deepspeed

    torch.distributed.init_process_group(
        "gloo", init_method=f"file://{folder}/rendezvous", rank=0, world_size=1
    )
    engine, *_ = deepspeed.initialize(
        model=model, model_parameters=model.parameters(), config=config
    )
    # An overlapped optimizer takes some of the cores; more threads than are left would contend.
    torch.set_num_threads(min(torch.get_num_threads(), len(os.sched_getaffinity(0))))

    def step(ids: torch.Tensor) -> torch.Tensor:
        loss: torch.Tensor = engine(ids)
        engine.backward(loss)
        engine.step()
        return loss

    return step


def pytorch_step(model: LossOnly, config: dict[str, Any], _folder: str) -> Step:
    rate = config["optimizer"]["params"]["lr"]
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate, weight_decay=0, fused=True)

    def step(ids: torch.Tensor) -> torch.Tensor:
        loss: torch.Tensor = model(ids)
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(model.parameters(), config["gradient_clipping"])
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def read_batches(path: Path, size: int) -> list[torch.Tensor]:
    records = [json.loads(line)["input_ids"] for line in path.read_text().splitlines()]
    return list(torch.split(torch.tensor(records), size))


def train(take_step: Step, batches: list[torch.Tensor], steps: int, events: TextIO) -> None:
    for step, ids in zip(range(1, steps + 1), itertools.cycle(batches)):
        loss = take_step(ids).item()
        event = {"event": "step", "step": step, "loss": loss, "tokens": ids.numel()}
        print(json.dumps(event), file=events, flush=True)


def main() -> None:
    engine, tuning, path = sys.argv[1:]
    config = json.loads(Path(path).read_text())
    job = config.pop("zf")
    batches = read_batches(Path(job["data"]), config["train_micro_batch_size_per_gpu"])
    # DeepSpeed and its compiler log to stdout, which is kept for the events.
    with os.fdopen(os.dup(1), "w") as events, tempfile.TemporaryDirectory() as folder:
        os.dup2(2, 1)
        model = LossOnly(job["model"], tuning == "tuned").train()
        make_step = {"deepspeed": deepspeed_step, "pytorch": pytorch_step}[engine]
        train(make_step(model, config, folder), batches, job["steps"], events)


if __name__ == "__main__":
    main()
