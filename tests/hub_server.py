"""A stand-in for the Hub, with as much of its API as publishing and loading use."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_standin"


@dataclass
class Repo:
    files: dict = field(default_factory=lambda: {".gitattributes": b"*.parquet filter=lfs\n"})
    private: bool = False
    commits: int = 0

    @property
    def sha(self):
        return hashlib.sha1(repr((self.commits, sorted(self.files.items()))).encode()).hexdigest()


@dataclass
class Hub:
    url: str = ""
    repos: dict = field(default_factory=dict)
    # Plain files, by path, for the downloads that are not the Hub's.
    static: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)
    read_only: bool = False
    drop_commits: bool = False
    # The headers of each "too many requests" that the next commits get.
    busy: list = field(default_factory=list)


def blob_id(content):
    return hashlib.sha1(f"blob {len(content)}\0".encode() + content).hexdigest()


@contextmanager
def serve():
    hub = Hub()
    server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"hub": hub}))
    hub.url = f"http://127.0.0.1:{server.server_port}"
    thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
    thread.start()
    try:
        yield hub
    finally:
        server.shutdown()
        server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        path = self._path()
        if path in self.hub.static:
            return self._reply(self.hub.static[path])
        found = re.fullmatch(r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/(\w+)/[^/]+/?(.*))?", path)
        repo = self.hub.repos.get(found[1]) if found else None
        if repo is None or (repo.private and not self._signed_in()):
            return self._reply({}, 404, {"X-Error-Code": "RepoNotFound"})
        name, action, rest = found.groups()
        if action == "resolve":
            return self._file(repo, rest)
        if action == "tree":
            return self._tree(repo, rest)
        siblings = [{"rfilename": path} for path in repo.files]
        info = {"id": name, "sha": repo.sha, "private": repo.private, "siblings": siblings}
        return self._reply(info)

    do_HEAD = do_GET

    def do_POST(self):
        path, body = self._path(), self.rfile.read(int(self.headers["Content-Length"]))
        if path == "/api/validate-yaml":
            return self._reply({})
        if not self._signed_in():
            return self._reply({"error": "Invalid credentials"}, 401)
        if self.hub.read_only:
            return self._reply({"error": "Storage limit reached"}, 403)
        if path == "/api/repos/create":
            return self._create(json.loads(body))
        name, action = re.fullmatch(r"/api/datasets/([^/]+/[^/]+)/([\w-]+)/\w+", path).groups()
        if action == "preupload":
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            return self._reply({"files": [{**file, **mode} for file in json.loads(body)["files"]]})
        return self._commit(name, [json.loads(line) for line in body.splitlines()])

    def _create(self, request):
        name = f"{request['organization']}/{request['name']}"
        status = 409 if name in self.hub.repos else 200
        private = bool(request.get("private")) or request.get("visibility") == "private"
        self.hub.repos.setdefault(name, Repo(private=private))
        self._reply({"url": f"{self.hub.url}/datasets/{name}"}, status)

    def _commit(self, name, lines):
        repo = self.hub.repos[name]
        if self.hub.drop_commits:
            return self.connection.close()
        if self.hub.busy:
            return self._reply({"error": "Too many requests"}, 429, self.hub.busy.pop(0))
        if lines[0]["value"].get("parentCommit", repo.sha) != repo.sha:
            return self._reply({"error": "A commit has happened since"}, 412)
        for line in lines[1:]:
            if line["key"] == "file":
                repo.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            else:
                del repo.files[line["value"]["path"]]
        repo.commits += 1
        url = f"{self.hub.url}/datasets/{name}/commit/{repo.sha}"
        return self._reply({"commitUrl": url, "commitOid": repo.sha})

    def _file(self, repo, path):
        commit = {"X-Repo-Commit": repo.sha}
        if path not in repo.files:
            return self._reply({}, 404, {"X-Error-Code": "EntryNotFound", **commit})
        content = repo.files[path]
        headers = {"ETag": f'"{blob_id(content)}"', **commit}
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return self._reply(content[int(wanted[1]) : int(wanted[2]) + 1], 206, headers)
        return self._reply(content, 200, headers)

    def _tree(self, repo, folder):
        prefix, entries = f"{folder}/" if folder else "", {}
        for path, content in repo.files.items():
            if not path.startswith(prefix):
                continue
            child = prefix + path.removeprefix(prefix).split("/")[0]
            if child != path:
                entries[child] = {"type": "directory", "path": child, "oid": "0" * 40, "size": 0}
            if child == path or "recursive=true" in self.path.lower():
                entry = {
                    "type": "file",
                    "path": path,
                    "size": len(content),
                    "oid": blob_id(content),
                }
                if path.endswith(".parquet"):
                    # As on the Hub, a large file's blob is only a pointer to its content.
                    lfs = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content)}
                    entry |= {"oid": blob_id(b"pointer"), "lfs": {**lfs, "pointerSize": 7}}
                entries[path] = entry
        self._reply(list(entries.values()))

    def _path(self):
        path = unquote(urlsplit(self.path).path)
        self.hub.requests.append(f"{self.command} {path}")
        return path

    def _signed_in(self):
        return self.headers.get("Authorization") == f"Bearer {TOKEN}"

    def _reply(self, body, status=200, headers=None):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for key, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)
