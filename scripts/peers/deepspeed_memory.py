"""Measures the host memory of DeepSpeed on the CPU, for scripts/accept/host-memory.

usage: deepspeed_memory.py MODEL-MODE FOLDER

Writes the job, its config and DeepSpeed's log into FOLDER. Prints the peak of all DeepSpeed's
processes together, shared pages counted once, and the part of it that stands in for the GPU. The
few activations are not in that part. Nothing is pinned on a CPU, so the config pins nothing.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

PEERS = Path(__file__).resolve().parent
SAMPLE_SECONDS = 0.02

# Layers, width and precision of two Llama models, of 69 and 167 million parameters.
MODELS = {"small": (8, 768, "bf16"), "large": (12, 1024, "fp32")}
ZENFLOW = {"topk_ratio": 0.05, "update_interval": 2}
MODES = {
    "offload": {},
    "zenflow": {"zenflow": ZENFLOW | {"overlap_step": False}},
    "overlap": {"zenflow": ZENFLOW | {"overlap_step": True}},
}
ENVIRONMENT = {
    "DS_ACCELERATOR": "cpu",
    "RANK": "0",
    "LOCAL_RANK": "0",
    "WORLD_SIZE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    # Freed gradients would be the GPU's to keep, so malloc must not hold on to them.
    "MALLOC_MMAP_THRESHOLD_": str(128 << 10),
}


def write_job(case: str, folder: Path) -> Path:
    model, mode = case.split("-")
    layers, hidden, precision = MODELS[model]
    zero = {
        "stage": 2,
        "reduce_bucket_size": 10_000_000,
        "offload_optimizer": {"device": "cpu", "pin_memory": False},
    }
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
        "optimizer": {"type": "AdamW", "params": {"lr": 1e-5}},
        "bf16": {"enabled": precision == "bf16"},
        "zero_optimization": zero | MODES[mode],
    }
    shape = {
        "model_type": "llama",
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": hidden // 64,
        "intermediate_size": 2048 * hidden // 768 // 64 * 64,
        "vocab_size": 8192,
    }
    config_path, job_path = folder / f"{case}.ds.json", folder / f"{case}.json"
    job = {"engine": "deepspeed", "model": shape, "config": str(config_path), "dp": 1}
    job_path.write_text(json.dumps(job | {"precision": precision, "seq_len": 4, "steps": 5}))
    config_path.write_text(json.dumps(config))
    return job_path


def resident_sizes(process: int, parent_command: bytes = b"") -> list[dict[str, int]]:
    """The resident bytes, by kind, of a process and of each of its descendants."""
    folder, sizes = Path(f"/proc/{process}"), []
    with suppress(FileNotFoundError, ProcessLookupError):
        command = (folder / "cmdline").read_bytes()
        # Until it starts its own program, a child shows its parent's memory. On its first run
        # DeepSpeed also starts a compiler, which is no part of training.
        if command != parent_command and (folder / "exe").samefile(sys.executable):
            rows = (line.split() for line in (folder / "status").read_text().splitlines())
            sizes.append({row[0]: int(row[1]) << 10 for row in rows if row[0].startswith("Rss")})
            for child in (folder / f"task/{process}/children").read_text().split():
                sizes += resident_sizes(int(child), command)
    return sizes


def resident_bytes(process: int) -> int:
    """The trainer maps every library and shared buffer that its optimizer's process does."""
    sizes = [size for size in resident_sizes(process) if size]
    shared = max((size["RssFile:"] + size["RssShmem:"] for size in sizes), default=0)
    return shared + sum(size["RssAnon:"] for size in sizes)


def measure(job: Path) -> tuple[int, int]:
    """The peak, and the part of it that stands in for the GPU."""
    result, log = job.with_suffix(".bytes"), job.with_suffix(".log")
    command: list[Any] = [sys.executable, PEERS / "deepspeed_subject.py", job, result]
    peak = 0
    with log.open("w") as output:
        run = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | ENVIRONMENT)
        while run.poll() is None:
            peak = max(peak, resident_bytes(run.pid))
            time.sleep(SAMPLE_SECONDS)
    if run.returncode != 0:
        sys.exit(f"DeepSpeed ended with status {run.returncode} at {peak >> 20} MiB; see {log}")
    return peak, int(result.read_text())


def main() -> None:
    case, folder = sys.argv[1:]
    peak, device = measure(write_job(case, Path(folder)))
    print(json.dumps({"peak_bytes": peak, "device_bytes": device}))


if __name__ == "__main__":
    main()
