"""Runs a training command, and prints what it measured from outside as one JSON object.

usage: watch_training.py UNTIMED_STEPS COMMAND...

The command prints step events as zf-train does. They are copied to stderr.
"""

import contextlib
import json
import os
import resource
import subprocess
import sys
import threading
import time
from pathlib import Path

SAMPLE_SECONDS = 0.05


def resident_sets(pid: int) -> list[dict[str, int]]:
    """Those of a process and its descendants, in bytes, by kind."""
    found = []
    with contextlib.suppress(OSError):  # it has just ended
        lines = [line.split() for line in Path(f"/proc/{pid}/status").read_text().splitlines()]
        found.append({line[0]: int(line[1]) * 1024 for line in lines if line[0].startswith("Rss")})
        for thread in Path(f"/proc/{pid}/task").iterdir():
            for child in (thread / "children").read_text().split():
                found += resident_sets(int(child))
    return found


def resident_bytes(pid: int) -> int:
    """Libraries and shared memory count once, as if the processes mapped the same."""
    sets = [each for each in resident_sets(pid) if each]
    shared = (max((each[kind] for each in sets), default=0) for kind in ("RssFile:", "RssShmem:"))
    return sum(each["RssAnon:"] for each in sets) + sum(shared)


def sample(pid: int, done: threading.Event, samples: list[int]) -> None:
    while not done.wait(SAMPLE_SECONDS):
        samples.append(resident_bytes(pid))


def main() -> None:
    if not Path(f"/proc/self/task/{os.getpid()}/children").exists():
        sys.exit("watch_training.py: this kernel lists no children in /proc")
    untimed, steps, samples, done = int(sys.argv[1]), [], [0], threading.Event()
    start = time.monotonic()
    with subprocess.Popen(sys.argv[2:], stdout=subprocess.PIPE, text=True) as run:
        threading.Thread(target=sample, args=(run.pid, done, samples), daemon=True).start()
        for line in run.stdout or ():
            event = json.loads(line) | {"since_start": time.monotonic() - start}
            print(json.dumps(event), file=sys.stderr)
            if event["event"] == "step":
                steps.append(event)
    done.set()
    if run.returncode != 0:
        sys.exit(f"watch_training.py: the command's status was {run.returncode}")

    seconds = steps[-1]["since_start"] - steps[untimed - 1]["since_start"]
    tokens = sum(step["tokens"] for step in steps[untimed:])
    largest_process = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    result = {
        "tokens": tokens,
        "tokens_per_second": tokens / seconds,
        "first_step_seconds": steps[0]["since_start"],
        "peak_bytes": max(*samples, largest_process),
        "first_loss": steps[0]["loss"],
        "last_loss": steps[-1]["loss"],
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
