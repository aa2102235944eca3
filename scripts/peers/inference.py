"""Runs a model forward with transformers, as zf-train's subcommands do, and prints one result.

usage: inference.py eval|predict|sample [OPTION]... MODEL DATA

  eval      the loss on what `zf-train --print-tokens` prints, with the head on labelled tokens only
  predict   a classifier's labels for {"text"} records
  sample    `generate`, greedily, for {"instruction", "input"} records

The first two lay records end to end, with no padding. `generate` needs padding, so it gets prompts
of like length together. `seconds` leaves out the imports, loading, tokenizing and a first batch,
which takes the compilation if there is any.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
import transformers

from training import NO_LABEL, Record, attend_by_record, compile_elementwise, summed_loss

TYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}
SEQ_LEN = 1024

Result = dict[str, Any]
Group = TypeVar("Group")
Part = TypeVar("Part")


def packed(records: list[Record], room: int) -> list[list[Record]]:
    groups: list[list[Record]] = []
    left = 0
    for record in records:
        if len(record["input_ids"]) > left:
            groups.append([])
            left = room
        groups[-1].append(record)
        left -= len(record["input_ids"])
    return groups


def timed(
    work: Callable[[Group], Part], groups: list[Group], warm_up: Group
) -> tuple[list[Part], float]:
    work(warm_up)
    started = time.perf_counter()
    parts = [work(group) for group in groups]
    return parts, time.perf_counter() - started


def load(kind: Any, options: argparse.Namespace, attention: str) -> Any:
    transformers.AttentionInterface.register("by_record", attend_by_record)
    model = kind.from_pretrained(
        options.model, dtype=TYPES[options.precision], attn_implementation=attention
    )
    model.config.use_cache = options.subcommand == "sample"
    if options.compiled and options.subcommand != "sample":
        compile_elementwise(model)
    return model.eval()


def evaluate(lines: list[Any], options: argparse.Namespace) -> Result:
    model = load(transformers.AutoModelForCausalLM, options, "by_record")
    model.lm_head.register_forward_hook(lambda _module, _inputs, logits: logits.float())
    groups = packed(lines, options.room)
    losses, seconds = timed(lambda group: summed_loss(model, group, False), groups, groups[0])
    labelled = sum(label != NO_LABEL for record in lines for label in record["labels"][1:])
    tokens = sum(len(record["input_ids"]) for record in lines)
    return {"seconds": seconds, "tokens": tokens, "loss": float(sum(losses)) / labelled}


def predict(lines: list[Any], options: argparse.Namespace) -> Result:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(options.model)
    model = load(transformers.AutoModelForSequenceClassification, options, "by_record")
    texts = tokenizer([line["text"] for line in lines], truncation=True, max_length=SEQ_LEN)

    def classify(group: list[Record]) -> torch.Tensor:
        lengths = [len(record["input_ids"]) for record in group]
        ids = torch.tensor([[token for record in group for token in record["input_ids"]]])
        positions = torch.cat([torch.arange(length) for length in lengths])[None]
        hidden = model.base_model(ids, position_ids=positions, lengths=lengths).last_hidden_state
        logits: torch.Tensor = model.score(hidden[0, torch.tensor(lengths).cumsum(0) - 1])
        return logits.float().softmax(1)

    groups = packed([{"input_ids": ids} for ids in texts["input_ids"]], options.room)
    scores, seconds = timed(classify, groups, groups[0])
    tokens = sum(map(len, texts["input_ids"]))
    return {"seconds": seconds, "tokens": tokens, "score": float(torch.cat(scores)[:, 0].mean())}


def sample(lines: list[Any], options: argparse.Namespace) -> Result:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(options.model, padding_side="left")
    model = load(transformers.AutoModelForCausalLM, options, "sdpa")
    settings: dict[str, Any] = {"do_sample": False}
    if options.compiled:
        config: Any = transformers.CompileConfig(mode="default", dynamic=False)
        config._compile_all_devices = True  # noqa: SLF001 (or only a GPU's forward is compiled)
        settings |= {"cache_implementation": "static", "compile_config": config}
    questions = ["\n\n".join(filter(None, [each["instruction"], each["input"]])) for each in lines]
    chats = [[{"role": "user", "content": question}] for question in questions]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    prompts.sort(key=len)

    def answer(group: tuple[list[list[int]], int]) -> int:
        batch = tokenizer.pad({"input_ids": group[0]}, return_tensors="pt")
        whole = model.generate(**batch, max_new_tokens=group[1], **settings)
        answers = whole[:, batch["input_ids"].shape[1] :].tolist()
        end = tokenizer.eos_token_id
        return sum(ids.index(end) + 1 if end in ids else len(ids) for ids in answers)

    starts = range(0, len(prompts), options.batch)
    groups = [(prompts[first : first + options.batch], options.max_tokens) for first in starts]
    counts, seconds = timed(answer, groups, groups[0] if options.compiled else (groups[0][0], 2))
    return {"seconds": seconds, "tokens": sum(counts)}


def main() -> None:
    subcommands = {"eval": evaluate, "predict": predict, "sample": sample}
    parser = argparse.ArgumentParser()
    parser.add_argument("subcommand", choices=subcommands)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--precision", choices=TYPES, default="bf16")
    parser.add_argument("--room", type=int, default=2048, help="tokens in a forward pass")
    parser.add_argument("--batch", type=int, default=64, help="prompts in a call of generate")
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument("--compiled", action="store_true")
    options = parser.parse_args()
    lines = [json.loads(line) for line in options.data.read_text().splitlines()]
    with torch.inference_mode():
        print(json.dumps(subcommands[options.subcommand](lines, options)))


if __name__ == "__main__":
    main()
