"""Times the host's part of a step of DeepSpeed's ZeRO-Offload in bf16, and prints it as JSON.

usage: cpu_adam.py PARAMETERS STEPS

These are the three calls that its ZeRO stage 2 makes on a partition beside a GPU: the gradient is
scaled, CPUAdam updates the master weights, and those are cast into the buffer that is uploaded.
scripts/bench/host sets up the environment.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable

import torch
from deepspeed.ops.adam import DeepSpeedCPUAdam

UNTIMED_STEPS = 2


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def time_steps(parameters: int, steps: int) -> dict[str, float]:
    master = torch.nn.Parameter(torch.randn(parameters))
    master.grad = gradient = torch.randn(parameters)
    rounded = torch.zeros(parameters, dtype=torch.bfloat16)
    optimizer = DeepSpeedCPUAdam([master], lr=1e-3, weight_decay=0.01)
    calls: dict[str, Callable[[], object]] = {
        "scale_seconds": lambda: gradient.mul_(0.999),
        "adam_seconds": optimizer.step,
        "cast_seconds": lambda: rounded.copy_(master.data),
    }
    turns = [
        {name: seconds_of(call) for name, call in calls.items()}
        for _ in range(UNTIMED_STEPS + steps)
    ][UNTIMED_STEPS:]
    return {name: statistics.median(turn[name] for turn in turns) for name in calls} | {
        "step_seconds": statistics.median(sum(turn.values()) for turn in turns),
        "threads": torch.get_num_threads(),
    }


def main() -> None:
    # DeepSpeed and its compiler log to stdout, which is kept for the result.
    with os.fdopen(os.dup(1), "w") as result:
        os.dup2(2, 1)
        print(json.dumps(time_steps(int(sys.argv[1]), int(sys.argv[2]))), file=result)


if __name__ == "__main__":
    main()
