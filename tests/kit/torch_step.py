"""Times the fastest training step that we know how to get from PyTorch, on random weights.

usage: torch_step.py DEVICE CONFIG_JSON WORKLOADS GROUPS SECONDS

It does what zf does without offload: arithmetic in 16 bits, fp32 master weights, clipping and
AdamW. WORKLOADS is a JSON object of lists of lengths, and a step takes such a list GROUPS times.
It prints a line of JSON with PyTorch's version, and then one for each workload and micro-batch that
it tries within about SECONDS. The status is 3 if nothing fits.

The model is written out here, because that is faster than transformers' and needs only torch.
Sequences are packed, q, k and v share a GEMM, as do gate and up, and all but attention is
compiled. Attention stays outside, so that one compilation serves every layer and every workload,
each with the back end that was measured to be its fastest.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch_attention import (
    BACKENDS,
    NOT_AVAILABLE,
    Attend,
    first_line,
    open_device,
    time_backends,
    wait_for,
)

UNTIMED_STEPS, TIMED_STEPS = 2, 3
NO_FIT = 3
NO_TARGET = -100
EPSILON, ROPE_THETA = 1e-6, 1e4  # other values cost the same

Weights = dict[str, Tensor]


def norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + EPSILON)).to(x.dtype) * weight


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.float().chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(x.dtype)


def before_attention(
    x: Tensor, added: Tensor, layer: Weights, cos: Tensor, sin: Tensor, heads: list[int]
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The last block's output is added here, where that fuses with the norm."""
    q_heads, kv_heads, size = heads
    x = x + added
    qkv = functional.linear(norm(x, layer["attention_norm"]), layer["qkv"], layer.get("qkv_bias"))
    q, k, v = torch.split(qkv.view(len(x), -1, size), [q_heads, kv_heads, kv_heads], dim=1)
    return x, rotate(q, cos, sin), rotate(k, cos, sin), v


def after_attention(x: Tensor, attended: Tensor, layer: Weights) -> tuple[Tensor, Tensor]:
    x = x + functional.linear(attended, layer["out"])
    gate, up = functional.linear(norm(x, layer["mlp_norm"]), layer["gate_up"]).chunk(2, dim=-1)
    return x, functional.linear(functional.silu(gate) * up, layer["down"])


def summed_loss(x: Tensor, added: Tensor, weight: Tensor, head: Tensor, targets: Tensor) -> Tensor:
    logits = functional.linear(norm(x + added, weight), head)
    return functional.cross_entropy(
        logits.float(), targets, ignore_index=NO_TARGET, reduction="sum"
    )


class MicroBatch:
    def __init__(self, lengths: list[int], vocab: int, head_size: int, device: str) -> None:
        positions = torch.cat([torch.arange(length) for length in lengths])
        frequencies = ROPE_THETA ** -(torch.arange(0, head_size, 2) / head_size)
        angles = torch.outer(positions, frequencies).unsqueeze(1).to(device)
        ids = torch.randint(vocab, positions.shape)
        self.cos, self.sin, self.ids = angles.cos(), angles.sin(), ids.to(device)
        self.targets = ids.masked_fill(positions == 0, NO_TARGET).roll(-1).to(device)
        self.target_count = sum(lengths) - len(lengths)


class Model:
    """Llama's or Qwen2's architecture, from a transformers config."""

    def __init__(self, config: dict[str, Any], dtype: torch.dtype, device: str) -> None:
        hidden, ffn = config["hidden_size"], config["intermediate_size"]
        q_heads = config["num_attention_heads"]
        kv_heads = config.get("num_key_value_heads", q_heads)
        size = config.get("head_dim", hidden // q_heads)
        self.heads, self.vocab = [q_heads, kv_heads, size], config["vocab_size"]
        self.dtype, self.device = dtype, device
        self.parameters: list[Tensor] = []

        def draw(*shape: int, mean: float = 0) -> Tensor:
            weight = torch.empty(shape, dtype=dtype, device=device).normal_(mean, 0.02)
            self.parameters.append(weight.requires_grad_())
            return weight

        def draw_layer() -> Weights:
            qkv = (q_heads + 2 * kv_heads) * size
            return {
                "attention_norm": draw(hidden, mean=1),
                "qkv": draw(qkv, hidden),
                "out": draw(hidden, q_heads * size),
                "mlp_norm": draw(hidden, mean=1),
                "gate_up": draw(2 * ffn, hidden),
                "down": draw(hidden, ffn),
            } | ({"qkv_bias": draw(qkv)} if config["model_type"] == "qwen2" else {})

        self.embedding = draw(self.vocab, hidden)
        self.layers = [draw_layer() for _ in range(config["num_hidden_layers"])]
        self.final_norm = draw(hidden, mean=1)
        is_tied = config.get("tie_word_embeddings", False)
        self.head = self.embedding if is_tied else draw(self.vocab, hidden)
        self.masters = [weight.detach().to(torch.float32, copy=True) for weight in self.parameters]
        self.optimizer = torch.optim.AdamW(self.masters, lr=1e-5, weight_decay=0, fused=True)
        self.set_compiled(False)

    def set_compiled(self, compiled: bool) -> None:
        self.compiled = compiled
        self.stages: list[Callable[..., Any]] = [before_attention, after_attention, summed_loss]
        if compiled:
            self.stages = [torch.compile(f, dynamic=False, fullgraph=True) for f in self.stages]

    def loss(self, batch: MicroBatch, attend: Attend) -> Tensor:
        before, after, score = self.stages
        x = functional.embedding(batch.ids, self.embedding)
        added = torch.zeros_like(x, requires_grad=True)  # like the later ones, to compile once
        for layer in self.layers:
            x, q, k, v = before(x, added, layer, batch.cos, batch.sin, self.heads)
            x, added = after(x, attend(q, k, v).flatten(1), layer)
        total: Tensor = score(x, added, self.final_norm, self.head, batch.targets)
        return total / batch.target_count

    @torch.no_grad()
    def update(self, loss_scale: float) -> None:
        """Fused AdamW divides by `grad_scale`, which spares clipping a pass of its own."""
        gradients = [weight.grad for weight in self.parameters if weight.grad is not None]
        norms = torch._foreach_norm(gradients, 2, dtype=torch.float32)
        divisor = torch.linalg.vector_norm(torch.stack(norms)).clamp(min=loss_scale)
        vars(self.optimizer)["grad_scale"] = divisor
        for master, gradient in zip(self.masters, gradients, strict=True):
            master.grad = gradient.float()
        self.optimizer.step()
        torch._foreach_copy_(self.parameters, self.masters)

    def forget_gradients(self) -> None:
        for weight in self.parameters + self.masters:
            weight.grad = None

    def step(self, batches: list[MicroBatch], attend: Attend) -> Tensor:
        loss_scale = 256 if self.dtype == torch.float16 else 1
        losses = []
        for batch in batches:
            loss = self.loss(batch, attend) / len(batches)
            torch.autograd.backward(loss * loss_scale)
            losses.append(loss.detach())
        self.update(loss_scale)
        self.forget_gradients()
        return torch.stack(losses).sum()


def time_steps(model: Model, lengths: list[int], micro_batches: int) -> dict[str, Any]:
    names = [name for name in BACKENDS if name != "math"]
    times, functions = time_backends(names, model.heads, lengths, model.dtype, model.device)
    fastest = min(functions, key=lambda name: sum(times[name].values()))
    batches = [
        MicroBatch(lengths, model.vocab, model.heads[2], model.device) for _ in range(micro_batches)
    ]
    losses = [model.step(batches, functions[fastest]) for _ in range(UNTIMED_STEPS)]
    wait_for(model.device)
    started = time.perf_counter()
    losses += [model.step(batches, functions[fastest]) for _ in range(TIMED_STEPS)]
    wait_for(model.device)
    seconds = (time.perf_counter() - started) / TIMED_STEPS
    if not all(loss.isfinite() for loss in losses):
        raise ArithmeticError("the loss is not finite")
    return {
        "attention": fastest,
        "backends": times,
        "compiled": model.compiled,
        "tokens": micro_batches * sum(lengths),
        "step_seconds": seconds,
        "losses": [float(loss) for loss in losses],
    }


def time_workloads(model: Model, workloads: dict[str, list[int]], size: int, groups: int) -> str:
    """With `size` groups in a micro-batch. Gives the error that stopped it, or an empty string."""
    for name, lengths in workloads.items():
        try:
            figures = time_steps(model, lengths * size, groups // size)
        except Exception as error:  # the compiler's, or a lack of memory, in any wrapping
            model.forget_gradients()
            figures = {"error": first_line(error)}
        line = {"workload": name, "micro_batch_tokens": size * sum(lengths)} | figures
        print(json.dumps(line), flush=True)
        if "error" in figures:
            return str(figures["error"])
    return ""


def lacks_memory(error: str) -> bool:
    return "OutOfMemory" in error or "out of memory" in error


def measure(model: Model, workloads: dict[str, list[int]], groups: int, deadline: float) -> int:
    """Doubles the micro-batch for as long as there is memory, and time for another round."""
    started = time.monotonic()
    model.set_compiled(os.environ.get("TORCH_COMPILE_DISABLE") != "1")
    error = time_workloads(model, workloads, 1, groups)
    if error and model.compiled and not lacks_memory(error):
        model.set_compiled(False)
        error = time_workloads(model, workloads, 1, groups)
    if error:
        print(error, file=sys.stderr)
        return NO_FIT if lacks_memory(error) else 1
    size = 2
    while groups % size == 0 and not error:
        now = time.monotonic()
        if now + (now - started) > deadline:
            print(f"no time was left to try {size} groups in a micro-batch", file=sys.stderr)
            break
        started, error = now, time_workloads(model, workloads, size, groups)
        size *= 2
    return 0


def main() -> int:
    device, path, workloads, groups, seconds = sys.argv[1:]
    deadline = time.monotonic() + float(seconds) - 10  # for the import before, and the exit after
    config = json.loads(Path(path).read_text())
    if config["model_type"] not in ("llama", "qwen2"):
        print(f"there is no PyTorch peer for {config['model_type']}", file=sys.stderr)
        return NOT_AVAILABLE
    try:
        model = Model(config, open_device(device), device)
    except torch.cuda.OutOfMemoryError as error:
        print(first_line(error), file=sys.stderr)
        return NO_FIT
    return measure(model, json.loads(workloads), int(groups), deadline)


if __name__ == "__main__":
    sys.exit(main())
