"""The hub client against a mock hub, and its cache against huggingface_hub's."""

import json
import os
import pty
import random
import socket
import subprocess
import time
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir

from locations import PROBES
from mock_hub import COMMIT, MODEL, MockHub

WEIGHTS = "model.safetensors"
FILES = {
    "config.json": b'{"model_type": "gpt2", "n_layer": 1}',
    "tokenizer.json": b"{}",
    "tokenizer_config.json": b'{"eos_token": "."}',
    "chat_template.jinja": b"{{ messages }}",
    WEIGHTS: random.Random(0).randbytes(300_000),
}
TOKEN = "made-up-for-this-test"


class User:
    """Someone with an empty home folder, whose only hub is the mock."""

    def __init__(self, home, hub):
        self.home = home
        self.cache = home / "hub"
        self.snapshot = self.cache / "models--owner--tiny" / "snapshots" / COMMIT
        self.environment = {"HF_HOME": str(home), "HF_ENDPOINT": hub.url + "/"}

    def start(self, command="fetch", model=MODEL, stderr=subprocess.PIPE):
        arguments = [PROBES / "model", command, json.dumps(model)]
        return subprocess.Popen(
            arguments, env=self.environment, cwd=self.home, stdout=subprocess.PIPE, stderr=stderr
        )

    def gets(self, command="fetch", model=MODEL):
        return files_from(self.start(command, model))

    def fails(self, status, model=MODEL):
        process = self.start(model=model)
        output, message = process.communicate()
        assert (process.returncode, output) == (status, b"")
        return message.decode()

    def downloads_with_python(self, file, **options):
        endpoint = self.environment["HF_ENDPOINT"].rstrip("/")
        options |= {"cache_dir": self.cache, "endpoint": endpoint, "token": False}
        return Path(hf_hub_download(MODEL, file, **options))


def files_from(process):
    output, message = process.communicate()
    assert process.returncode == 0, message
    return {file.name: file.read_bytes() for file in Path(json.loads(output)["folder"]).iterdir()}


@pytest.fixture
def hub():
    with MockHub(dict(FILES)) as server:
        yield server


@pytest.fixture
def user(tmp_path, hub):
    return User(tmp_path, hub)


@pytest.fixture
def dead_endpoint():
    """A port that is ours and takes no connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def test_opening_a_model_fetches_only_its_config(user, hub):
    assert list(user.gets("describe")) == hub.requested("GET") == ["config.json"]


def test_a_fetched_model_needs_no_more_requests(user, hub):
    assert user.gets() == FILES
    hub.requests.clear()
    assert user.gets() == FILES
    assert hub.requests == []


def test_huggingface_hub_reads_our_cache(user, hub):
    user.gets()
    for file in FILES:
        assert user.downloads_with_python(file, local_files_only=True) == user.snapshot / file
    assert scan_cache_dir(user.cache).warnings == []
    (user.snapshot / WEIGHTS).unlink()
    assert user.downloads_with_python(WEIGHTS).read_bytes() == FILES[WEIGHTS]
    assert hub.requested("GET").count(WEIGHTS) == 1


def test_a_partial_snapshot_is_completed_at_its_own_commit(user, hub):
    user.downloads_with_python("tokenizer.json")
    hub.main = "d1" * 20
    hub.commits[hub.main] = FILES | {WEIGHTS: b"newer"}
    assert user.gets() == FILES
    assert sorted(hub.requested("GET")) == sorted(FILES)


def test_a_cache_filled_by_huggingface_hub_works_without_the_hub(user, dead_endpoint):
    needed = {file: FILES[file] for file in ["config.json", "tokenizer.json", WEIGHTS]}
    for file in needed:
        user.downloads_with_python(file)
    user.environment["HF_ENDPOINT"] = dead_endpoint
    assert user.gets() == needed


def test_a_deleted_blob_is_fetched_again(user):
    user.gets()
    (user.snapshot / WEIGHTS).resolve().unlink()
    assert user.gets() == FILES


@pytest.mark.parametrize("absent_status", [403, 404])
def test_shards_are_fetched_by_their_index(user, hub, absent_status):
    hub.absent_status = absent_status
    files = hub.commits[COMMIT]
    shards = {"part 1.safetensors": files.pop(WEIGHTS), "part#2.safetensors": b"more"}
    index = {"weight_map": dict(enumerate([*shards, *shards]))}
    files |= shards | {"model.safetensors.index.json": json.dumps(index).encode()}
    hub.statuses["part#2.safetensors"] = 403
    assert "part#2.safetensors" in user.fails(2)
    hub.statuses.clear()
    assert user.gets() == files


def test_an_index_cannot_send_a_shard_out_of_the_snapshot(user, hub):
    files = hub.commits[COMMIT]
    files["../outside"] = files.pop(WEIGHTS)
    files["model.safetensors.index.json"] = b'{"weight_map": {"a": "../outside"}}'
    assert "a file in this folder" in user.fails(2)
    assert "../outside" not in hub.requested("HEAD")


def test_a_model_with_only_pickled_weights_says_so(user, hub):
    hub.commits[COMMIT]["pytorch_model.bin"] = hub.commits[COMMIT].pop(WEIGHTS)
    assert "only pytorch_model.bin" in user.fails(2)
    assert "pytorch_model.bin" not in hub.requested("GET")


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_cut_off_download_is_continued_and_never_taken_for_whole(user, hub, honours_ranges):
    hub.honours_ranges = honours_ranges
    hub.cut_after[WEIGHTS] = 100_000
    assert "cut off after 100000 of 300000 bytes" in user.fails(1)
    assert not os.path.lexists(user.snapshot / WEIGHTS)
    assert user.gets() == FILES
    assert hub.requests[-1][2]["Range"] == "bytes=100000-"
    assert not list(user.cache.rglob("*.incomplete"))


@pytest.mark.parametrize("begun", [False, True])
@pytest.mark.parametrize(
    "answer",
    [
        (200, {"Content-Length": 4}, b"busy"),
        (200, {}, b"busy"),
        (200, {"Transfer-Encoding": "chunked"}, b"4\r\nbusy\r\n0\r\n\r\n"),
        (200, {}, bytes(300_001)),
        (206, {"Content-Range": "bytes 4096-204095/300000"}, FILES[WEIGHTS][4096:204_096]),
        (206, {"Content-Range": "bytes 100000-299999/400000"}, bytes(200_000)),
    ],
    ids=["page", "unmeasured page", "chunked page", "longer", "other range", "other file"],
)
def test_another_answer_than_the_file_never_becomes_part_of_it(user, hub, answer, begun):
    if begun:
        hub.cut_after[WEIGHTS] = 100_000
        user.fails(1)
    hub.impostors["GET", WEIGHTS] = answer
    assert "not the 300000 bytes that the hub announced" in user.fails(1)
    assert user.gets() == FILES


def test_a_range_is_read_however_it_is_spaced_and_a_wrong_one_is_not_asked_for_again(user, hub):
    hub.cut_after[WEIGHTS] = 100_000
    user.fails(1)
    rest = {"Content-Range": " bytes=100000-199999/*"}
    hub.impostors["GET", WEIGHTS] = (206, rest, FILES[WEIGHTS][100_000:200_000])
    assert "cut off after 200000" in user.fails(1)
    hub.impostors["GET", WEIGHTS] = (206, rest, FILES[WEIGHTS][100_000:200_000])
    user.fails(1)
    assert user.gets() == FILES
    assert hub.requests[-1][2]["Range"] is None


def test_a_file_is_not_taken_for_empty_on_hearsay(user, hub):
    hub.impostors["HEAD", WEIGHTS] = (200, {"Content-Length": 0}, b"")
    assert "not the 0 bytes that the hub announced" in user.fails(1)
    hub.commits[COMMIT]["merges.txt"] = b""
    (user.cache / "models--owner--tiny/.no_exist" / COMMIT / "merges.txt").unlink()
    assert user.gets() == FILES | {"merges.txt": b""}


def test_three_tools_at_once_download_each_file_once(user, hub):
    def wait_until_all_want_the_weights(file):
        deadline = time.monotonic() + 30
        while file == WEIGHTS and hub.requested("HEAD").count(WEIGHTS) < 3:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    hub.before_download = wait_until_all_want_the_weights
    processes = [user.start() for _ in range(3)]
    assert [files_from(process) for process in processes] == [FILES] * 3
    assert sorted(hub.requested("GET")) == sorted(FILES)


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_and_not_where_it_redirects(user, hub, source):
    if source == "variable":
        user.environment["HF_TOKEN"] = TOKEN
    else:
        (user.home / "token").write_text(TOKEN + "\n")
    with MockHub(FILES) as hub.storage:
        assert user.gets(model="renamed") == FILES
    assert {headers["Authorization"] for *_, headers in hub.requests} == {f"Bearer {TOKEN}"}
    seen = [(method, headers["Authorization"]) for method, _, headers in hub.storage.requests]
    assert seen == [("GET", None)]


def test_the_token_is_neither_printed_nor_stored(user, hub, dead_endpoint):
    user.environment["HF_TOKEN"] = TOKEN + "\r\nX-Smuggled: yes"
    output, message = (process := user.start()).communicate()
    assert process.returncode == 0 and TOKEN.encode() not in output + message
    assert {(h["Authorization"], h["X-Smuggled"]) for *_, h in hub.requests} == {
        (f"Bearer {TOKEN}", None)
    }
    files = [file for file in user.home.rglob("*") if file.is_file()]
    assert files and not any(TOKEN.encode() in file.read_bytes() for file in files)
    user.environment["HF_ENDPOINT"] = dead_endpoint
    assert TOKEN not in user.fails(1, model="owner/other")


@pytest.mark.parametrize(
    ("status", "exit_status", "advice"),
    [(401, 2, "HF_TOKEN"), (403, 2, "gated"), (404, 2, "no such model"), (503, 1, "try again")],
)
def test_a_refusal_is_explained_and_leaves_no_trace(user, hub, status, exit_status, advice):
    user.environment["HF_TOKEN"] = TOKEN
    hub.statuses["config.json"] = status
    message = user.fails(exit_status)
    assert f"{status} for config.json of {MODEL}" in message and advice in message
    assert TOKEN not in message
    assert not user.cache.exists()


def test_a_server_error_is_not_taken_for_an_absent_file(user, hub):
    hub.statuses["tokenizer_config.json"] = 500
    assert "500 for tokenizer_config.json" in user.fails(1)
    hub.statuses.clear()
    assert user.gets() == FILES


def test_a_bare_403_is_not_remembered_as_an_absent_file(user, hub):
    hub.statuses["tokenizer_config.json"] = 403
    assert "tokenizer_config.json" not in user.gets()
    hub.statuses.clear()
    assert user.gets() == FILES


def test_an_unreachable_hub_is_named(user, dead_endpoint):
    user.environment["HF_ENDPOINT"] = dead_endpoint
    assert f"cannot reach {dead_endpoint}" in user.fails(1)


def test_a_password_in_the_endpoint_is_not_printed(user, hub, dead_endpoint):
    hub.statuses["config.json"] = 503
    for endpoint in hub.url, dead_endpoint:
        user.environment["HF_ENDPOINT"] = endpoint.replace("//", "//me:sesame@")
        message = user.fails(1)
        assert endpoint in message and "sesame" not in message


def test_offline_nothing_is_requested(user, hub):
    user.environment["HF_HUB_OFFLINE"] = "true"
    assert "HF_HUB_OFFLINE" in user.fails(2)
    assert hub.requests == []


def test_a_plain_file_server_will_do_as_a_hub(user, hub):
    hub.sends_metadata = False
    assert user.gets() == FILES


def test_a_terminal_sees_a_progress_bar(user):
    screen, terminal = pty.openpty()
    assert files_from(user.start(stderr=terminal)) == FILES
    shown = os.read(screen, 1 << 16).decode()
    os.close(terminal)
    os.close(screen)
    assert "] model.safetensors" in shown and "of 293 KiB" in shown
