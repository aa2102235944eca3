"""Trains on the CPU with one of zf-train's peers, and prints step events as zf-train does.

usage: training.py deepspeed|trainer|pytorch [OPTION]... DS_JSON

  deepspeed   DeepSpeed's engine, in a loop of our own
  trainer     transformers' Trainer, padding each batch to its longest record; over that engine,
              if the config has a zero_optimization block
  pytorch     fused AdamW with no offload

The job is the file's "zf" block. Its data is what `zf-train --print-tokens` prints, and is taken in
order, over and over. With `lora`, PEFT adapts the model, and saves to any `output`.
scripts/common/training.bash sets up the environment.
"""

import argparse
import itertools
import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn import functional

from random_model import auto_class

NO_LABEL = -100

Record = dict[str, list[int]]
Batch = list[Record]
Report = Callable[[torch.Tensor, int], None]  # a step's loss, and its tokens without padding


def attend_by_record(
    _module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    _mask: None,
    *,
    scaling: float,
    lengths: list[int],
    **_: Any,
) -> tuple[torch.Tensor, None]:
    """Attention for records that lie end to end in one row: [1][heads][tokens][head_dim].

    PyTorch has no CPU kernel for sequences of several lengths, and a block-diagonal mask would have
    it compute the scores between records only to discard them.
    """
    records = zip(*(torch.split(each, lengths, 2) for each in (query, key, value)), strict=True)
    outputs = [
        functional.scaled_dot_product_attention(
            q, k, v, is_causal=True, scale=scaling, enable_gqa=True
        ).transpose(1, 2)
        for q, k, v in records
    ]
    return torch.cat(outputs, 1), None


def compile_elementwise(model: Any) -> None:
    """Fuses a model's norms, rotations and gates. Its layers share each, so this takes seconds."""
    for name, module in model.named_modules():
        if name.lower().endswith(("norm", "mlp")) and not hasattr(module, "experts"):
            module.compile(dynamic=True)
    source: Any = sys.modules[type(model).__module__]
    if hasattr(source, "apply_rotary_pos_emb"):
        source.apply_rotary_pos_emb = torch.compile(source.apply_rotary_pos_emb, dynamic=True)


def adapt(model: Any, lora: dict[str, Any], options: argparse.Namespace) -> Any:
    import peft

    torch.manual_seed(0)
    settings = peft.LoraConfig(
        r=lora["rank"], lora_alpha=lora["alpha"], target_modules="all-linear", task_type="CAUSAL_LM"
    )
    return peft.get_peft_model(model, settings, autocast_adapter_dtype=not options.narrow)


def load_model(job: dict[str, Any], is_bf16: bool, options: argparse.Namespace) -> Any:
    name, dtype = job["model"], torch.bfloat16 if is_bf16 else torch.float32
    config = transformers.AutoConfig.from_pretrained(name)
    if options.tuned and getattr(config, "activation_function", None) == "gelu_new":
        config.activation_function = "gelu_pytorch_tanh"
    config.use_cache = False
    transformers.AttentionInterface.register("by_record", attend_by_record)
    attention = "by_record" if options.flat else "sdpa"
    experts = {"experts_implementation": "eager"} if options.looped_experts else {}
    model = auto_class(config).from_pretrained(
        name, config=config, dtype=dtype, attn_implementation=attention, **experts
    )
    # The job turns dropout off, which is slow in torch, so that the losses can be compared.
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    whole = adapt(model, job["lora"], options) if "lora" in job else model
    if options.compiled:
        compile_elementwise(model)
    return whole.train()


class StackedLoss(torch.nn.Module):
    """The model's own loss, on records of one length.

    DeepSpeed scales the gradient of every tensor that a module returns, so this returns one.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch) -> torch.Tensor:
        loss: torch.Tensor = self.model(**transformers.default_data_collator(batch)).loss
        return loss


def summed_loss(model: Any, records: Batch, whole_head: bool) -> torch.Tensor:
    """Of records that are laid end to end, with no padding."""
    lengths = [len(record["input_ids"]) for record in records]
    ids = torch.tensor([[token for record in records for token in record["input_ids"]]])
    targets = torch.tensor([label for each in records for label in [*each["labels"][1:], NO_LABEL]])
    positions = torch.cat([torch.arange(length) for length in lengths])[None]
    hidden = model.get_decoder()(ids, position_ids=positions, lengths=lengths).last_hidden_state[0]
    if not whole_head:
        hidden, targets = hidden[targets != NO_LABEL], targets[targets != NO_LABEL]
    return functional.cross_entropy(model.lm_head(hidden).float(), targets, reduction="sum")


def backpropagate(model: Any, batch: Batch, options: argparse.Namespace) -> torch.Tensor:
    """Adds up the gradient of the batch's mean loss, and returns that loss."""
    if not (options.flat or options.singly):
        loss: torch.Tensor = StackedLoss(model)(batch)
        torch.autograd.backward(loss)
        return loss
    labelled = sum(label != NO_LABEL for record in batch for label in record["labels"][1:])
    loss = torch.zeros(())
    for records in [[record] for record in batch] if options.singly else [batch]:
        part = summed_loss(model, records, options.whole_head) / labelled
        torch.autograd.backward(part)
        loss += part.detach()
    return loss


def count_tokens(batch: Batch) -> int:
    return sum(len(record["input_ids"]) for record in batch)


def train_with_pytorch(
    model: Any,
    config: dict[str, Any],
    batches: list[Batch],
    report: Report,
    options: argparse.Namespace,
) -> None:
    rate = config["optimizer"]["params"]["lr"]
    trained = [tensor for tensor in model.parameters() if tensor.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=rate, weight_decay=0, fused=True)
    for batch in batches:
        loss = backpropagate(model, batch, options)
        torch.nn.utils.clip_grad_norm_(trained, config["gradient_clipping"])
        optimizer.step()
        optimizer.zero_grad()
        report(loss, count_tokens(batch))


def fit_threads() -> None:
    """An overlapped optimizer takes some of the cores; more threads than are left would contend."""
    torch.set_num_threads(min(torch.get_num_threads(), len(os.sched_getaffinity(0))))


def train_with_deepspeed(
    model: Any, config: dict[str, Any], batches: list[Batch], report: Report
) -> None:
    import deepspeed

    engine, *_ = deepspeed.initialize(
        model=StackedLoss(model), model_parameters=model.parameters(), config=config
    )
    fit_threads()
    for batch in batches:
        loss = engine(batch)
        engine.backward(loss)
        engine.step()
        report(loss, count_tokens(batch))


def train_with_trainer(
    model: Any, config: dict[str, Any], batches: list[Batch], report: Report, folder: str
) -> None:
    """accelerate makes every step an accumulation boundary, so the host updates in each."""
    zero = config.get("zero_optimization")

    class ReportingTrainer(transformers.Trainer):
        def training_step(self, model: Any, inputs: Any, *more: Any, **named: Any) -> torch.Tensor:
            # Where accelerate does not take to the device, it goes on without DeepSpeed.
            assert not zero or model.zenflow == ("zenflow" in zero)
            fit_threads()
            loss = super().training_step(
                model, inputs, *more, **named
            )  # DeepSpeed updates here too
            report(loss, int(inputs["attention_mask"].sum()))
            return loss

    arguments = transformers.TrainingArguments(
        output_dir=folder,
        deepspeed=config if zero else None,
        ddp_backend="gloo" if zero else None,
        use_cpu=not zero,
        bf16=config["bf16"]["enabled"],
        per_device_train_batch_size=config["train_micro_batch_size_per_gpu"],
        learning_rate=config["optimizer"]["params"]["lr"],
        lr_scheduler_type="constant",
        num_train_epochs=1,
        train_sampling_strategy="sequential",
        save_strategy="no",
        disable_tqdm=True,
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.name_or_path, padding_side="right")
    records: Any = [record for batch in batches for record in batch]
    collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    ReportingTrainer(model, arguments, data_collator=collator, train_dataset=records).train()


def read_batches(path: Path, size: int, steps: int) -> list[Batch]:
    records = itertools.cycle(json.loads(line) for line in path.read_text().splitlines())
    return [list(itertools.islice(records, size)) for _ in range(steps)]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("peer", choices=["deepspeed", "trainer", "pytorch"])
    parser.add_argument("config", type=Path)
    for flag, meaning in {
        "--tuned": "GPT-2's activation is one kernel and not eight",
        "--flat": "pytorch lays a step's records end to end, and attends within each",
        "--singly": "pytorch takes a step's records one by one, and adds up their gradients",
        "--whole-head": "with those two, the head runs on all tokens, not just the labelled",
        "--narrow": "PEFT keeps its adapter in bf16 too, which saves casts and costs precision",
        "--compiled": "torch.compile fuses the elementwise operations",
        "--looped-experts": "a mixture's experts run one by one, and not as a grouped GEMM",
    }.items():
        parser.add_argument(flag, action="store_true", help=meaning)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    config = json.loads(options.config.read_text())
    job = config.pop("zf")
    size = config["train_micro_batch_size_per_gpu"]
    batches = read_batches(Path(job["data"]), size, job["steps"])
    steps = itertools.count(1)

    # DeepSpeed and its compiler log to stdout, which is kept for the events.
    with os.fdopen(os.dup(1), "w") as events, tempfile.TemporaryDirectory() as folder:
        os.dup2(2, 1)

        def report(loss: torch.Tensor, tokens: int) -> None:
            event = {"event": "step", "step": next(steps), "loss": loss.item(), "tokens": tokens}
            print(json.dumps(event), file=events, flush=True)

        model = load_model(job, config["bf16"]["enabled"], options)
        if options.peer != "pytorch" and "zero_optimization" in config:
            torch.distributed.init_process_group(
                "gloo", init_method=f"file://{folder}/rendezvous", rank=0, world_size=1
            )
        if options.peer == "pytorch":
            train_with_pytorch(model, config, batches, report, options)
        elif options.peer == "trainer":
            train_with_trainer(model, config, batches, report, folder)
        else:
            train_with_deepspeed(model, config, batches, report)
        if "output" in job:
            model.save_pretrained(job["output"])


if __name__ == "__main__":
    main()
