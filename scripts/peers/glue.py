"""usage: glue.py MODEL TASK ROWS SEED BATCH LR FOLDER

Fine-tunes MODEL on the first ROWS rows of a GLUE task with transformers, for scripts/accept/glue.
It leaves in FOLDER what makes another trainer's run comparable: the classifier that it started
from (start/) and the rows in the order that it took them (train.tsv). It prints events as zf-train
does. It applies no dropout, and nor do the runs that it is compared with.
"""

import json
import random
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

# The columns of the text and of the label.
COLUMNS = {"SST-2": ((0,), 1), "MRPC": ((3, 4), 0)}
PADDED_TOGETHER = 8
WARM_UP_SHARE = 0.1

Example = tuple[list[int], int]


def read_lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8-sig").rstrip("\n").split("\n")


def encode(lines: list[str], task: str, tokenizer: Any) -> list[Example]:
    texts, label = COLUMNS[task]
    rows = [line.split("\t") for line in lines]
    return [(tokenizer(*(row[i] for i in texts))["input_ids"], int(row[label])) for row in rows]


def padded_groups(examples: list[Example], tokenizer: Any) -> list[dict[str, torch.Tensor]]:
    """Examples of like length go together, so that little time is spent on padding."""
    ordered = sorted(examples, key=lambda example: len(example[0]))
    features = [{"input_ids": ids, "labels": label} for ids, label in ordered]
    return [
        dict(tokenizer.pad(features[i : i + PADDED_TOGETHER], return_tensors="pt"))
        for i in range(0, len(features), PADDED_TOGETHER)
    ]


def train(model: Any, tokenizer: Any, examples: list[Example], batch: int, rate: float) -> None:
    batches = [examples[i : i + batch] for i in range(0, len(examples), batch)]
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=0, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(
        optimizer, int(WARM_UP_SHARE * len(batches)), len(batches)
    )
    for step, records in enumerate(batches, 1):
        total = 0.0
        for group in padded_groups(records, tokenizer):
            loss = model(**group).loss * len(group["labels"]) / len(records)
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        print(json.dumps({"event": "step", "step": step, "loss": total}), flush=True)


def evaluate(model: Any, tokenizer: Any, examples: list[Example]) -> dict[str, float]:
    groups = padded_groups(examples, tokenizer)
    with torch.no_grad():
        said = torch.cat([model(**group).logits.argmax(1) for group in groups])
    truth = torch.cat([group["labels"] for group in groups])
    return {
        "accuracy": (said == truth).double().mean().item(),
        "f1": (2 * (said * truth).sum() / (said.sum() + truth.sum())).item(),
    }


def main(name: str, task: Path, rows: int, seed: int, batch: int, rate: float, out: Path) -> None:
    transformers.set_seed(seed)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        name, num_labels=2, pad_token_id=tokenizer.pad_token_id, use_cache=False
    ).eval()
    model.save_pretrained(out / "start")
    tokenizer.save_pretrained(out / "start")

    header, *lines = read_lines(task / "train.tsv")[: rows + 1]
    random.Random(seed).shuffle(lines)
    (out / "train.tsv").write_text("\n".join([header, *lines, ""]), encoding="utf-8")

    train(model, tokenizer, encode(lines, task.name, tokenizer), batch, rate)
    held_out = encode(read_lines(task / "dev.tsv")[1:], task.name, tokenizer)
    print(json.dumps({"event": "eval"} | evaluate(model, tokenizer, held_out)))


if __name__ == "__main__":
    name, task, rows, seed, batch, rate, out = sys.argv[1:]
    main(name, Path(task), int(rows), int(seed), int(batch), float(rate), Path(out))
