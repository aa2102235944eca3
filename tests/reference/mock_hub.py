"""A hub of one model on the loopback interface, with the faults that real ones have."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

MODEL = "owner/tiny"
COMMIT = "c0" * 20


class MockHub(ThreadingHTTPServer):
    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {COMMIT: files}
        self.main = COMMIT
        self.requests = []  # (method, file, headers)
        self.statuses = {}  # files that get this status in place of an answer
        self.absent_status = 404
        self.cut_after = {}  # files whose next download ends after so many bytes
        self.impostors = {}  # files whose next request by a method gets (status, headers, body)
        self.honours_ranges = True
        self.sends_metadata = True
        self.storage = None  # another MockHub, which weights are redirected to
        self.before_download = lambda file: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()

    def requested(self, method):
        return [file for used, file, _ in self.requests if used == method]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, status, headers):
        self.send_response(status)
        for name, value in ({"Content-Length": 0} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()

    def do_GET(self):
        hub = self.server
        model, _, rest = self.path.removeprefix("/").partition("/resolve/")
        revision, _, file = unquote(rest).partition("/")
        hub.requests.append((self.command, file, self.headers))
        commit = hub.main if revision == "main" else revision
        if model == "renamed":
            self.reply(307, {"Location": f"/{MODEL}/resolve/{rest}"})
        elif model != MODEL:
            self.reply(404, {"X-Error-Code": "RepoNotFound"})
        elif (self.command, file) in hub.impostors:
            self.impersonate(*hub.impostors.pop((self.command, file)))
        elif file in hub.statuses or file not in hub.commits[commit]:
            self.reply(hub.statuses.get(file, hub.absent_status), {})
        else:
            self.serve(commit, file, hub.commits[commit][file])

    do_HEAD = do_GET

    def impersonate(self, status, headers, body):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def serve(self, commit, file, data):
        hub = self.server
        etag = f'"{hashlib.sha256(data).hexdigest()}"'
        headers = {"X-Repo-Commit": commit, "ETag": etag} if hub.sends_metadata else {}
        if hub.storage and file.endswith(".safetensors"):
            link = {"Location": hub.storage.url + self.path, "X-Linked-Size": len(data)}
            self.reply(302, headers | link | {"X-Linked-Etag": etag, "ETag": '"pointer"'})
            return
        wanted = self.headers["Range"] if hub.honours_ranges else None
        start = int(wanted.removeprefix("bytes=").removesuffix("-")) if wanted else 0
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        self.reply(206 if start else 200, headers | {"Content-Length": len(data) - start})
        if self.command == "GET":
            hub.before_download(file)
            self.wfile.write(data[start : hub.cut_after.pop(file, None)])
