"""zf-plan submit fetches a hub model before it queues, so that the job needs no network."""

import json
import os
import subprocess

from locations import BIN, ROOT
from mock_hub import MODEL, MockHub


def shell(script, folder, **variables):
    environment = {"PATH": f"{BIN}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "", **variables}
    environment |= {"HOME": str(folder), "ROOT": str(ROOT)}
    command = ["bash", "-eo", "pipefail", "-c", script]
    return subprocess.check_output(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL)


def test_the_model_is_fetched_before_the_job_is_queued(tmp_path):
    (tmp_path / "data.jsonl").write_text('{"input_ids": [1, 2, 3, 4]}\n' * 8)
    shell("zf-train --model zf-demo --data data.jsonl --steps 1 --output origin", tmp_path)
    files = {file.name: file.read_bytes() for file in (tmp_path / "origin").glob("*.*")}
    submit = f"""
        source "$ROOT/tests/cli/mock_slurm.bash"
        rm -rf slurm; mock_slurm; slurm_node n1 gpu:rtx3090:1 CPUTot=1
        zf-predict {MODEL} --set data=data.jsonl --set steps=2 | zf-plan submit --slurm"""
    run = "PATH=$PWD/slurm/bin:$PATH sh slurm/script"
    with MockHub(files) as hub:
        shell(submit + " --dry-run", tmp_path, HF_ENDPOINT=hub.url)
        assert "model.safetensors" not in hub.requested("GET")
        shell(submit, tmp_path, HF_ENDPOINT=hub.url)
        assert "model.safetensors" in hub.requested("GET")
        hub.requests.clear()
        events = shell(run, tmp_path, HF_ENDPOINT=hub.url).splitlines()
        assert hub.requests == []
    assert json.loads(events[-1])["event"] == "end"
