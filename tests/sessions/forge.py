"""A real git server on loopback, `git http-backend`, that wants a password for all but `public/`. Beside it
is a double of GitHub's API for pull requests, where GitHub Enterprise Server has it."""

import json
import os
import re
import subprocess
from base64 import b64encode
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs

from tests.agents.model import Loopback
from tests.sessions.repositories import git, repository

TOKEN = "ghp_7Qw3Er9Ty1Ui5Op2As8Df4Gh6Jk0Lz"
BASIC = b64encode(f"x-access-token:{TOKEN}".encode()).decode()


class Forge(Loopback):
    def __init__(self, root):
        super().__init__(_Handler)
        self.root, self.requests, self.pulls = root, [], []
        self.watch = lambda moment: None
        """Called with `before` and `after` for a push, and with `opened` for a pull request. It may block."""

    def add(self, name, files):
        """Returns its address, and a clone from which to push to it directly."""
        clone, bare = repository(self.root / "clones" / name, files), self.root / f"{name}.git"
        git(clone, "clone", "-q", "--bare", ".", bare)
        git(clone, "remote", "add", "origin", bare)
        return f"{self.url}/{name}.git", clone

    def branches(self, name):
        listed = git(self.root / f"{name}.git", "for-each-ref", "--format=%(refname:short) %(objectname)")
        return dict(map(str.split, listed.splitlines()))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in *headers, ("Content-Length", len(body)):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def read(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        data = b""
        while size := int(self.rfile.readline(), 16):
            data += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return data

    def do_GET(self):
        body, (path, _, query) = self.read(), self.path.partition("?")
        self.server.requests.append(self.path)
        if match := re.fullmatch(r"/api/v3/repos/(.+)/pulls", path):
            status, answer = self.pulls(match[1], body, parse_qs(query))
            if status == 201:
                self.server.watch("opened")
            return self.answer(status, json.dumps(answer).encode(), [("Content-Type", "application/json")])
        if ".git/" not in path:  # As GitLab does.
            return self.answer(301, headers=[("Location", self.path.replace("/info/refs", ".git/info/refs"))])
        known = self.headers["Authorization"] == f"Basic {BASIC}"
        if not known and (not path.startswith("/public/") or "receive-pack" in self.path):
            return self.answer(401, headers=[("WWW-Authenticate", 'Basic realm="forge"')])
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": self.server.root,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "ada" if known else "",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
            "HTTP_GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
        }
        watch = self.server.watch if path.endswith("/git-receive-pack") else lambda moment: None
        watch("before")
        printed = subprocess.run(["git", "http-backend"], env=env, input=body, capture_output=True).stdout
        watch("after")
        head, _, body = printed.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        headers.pop("Content-Length", None)
        self.answer(int(headers.pop("Status", "200")[:3]), body, headers.items())

    do_POST = do_GET

    def pulls(self, name, body, query):
        if self.headers["Authorization"] != f"Bearer {TOKEN}" or not self.headers["User-Agent"]:
            return 401, {"message": "Bad credentials"}
        owner, pulls = name.partition("/")[0], self.server.pulls
        if self.command == "GET":
            sought = [*query["head"], *query["base"]]
            return 200, [each for each in pulls if [f"{owner}:{each['head']}", each["base"]] == sought]
        asked, error = json.loads(body), None
        if unknown := [field for field in ("head", "base") if asked[field] not in self.server.branches(name)]:
            error = {"field": unknown[0], "code": "invalid"}
        elif any((each["head"], each["base"]) == (asked["head"], asked["base"]) for each in pulls):
            error = {
                "code": "custom",
                "message": f"A pull request already exists for {owner}:{asked['head']}.",
            }
        if error:
            return 422, {"message": "Validation Failed", "errors": [{"resource": "PullRequest", **error}]}
        pulls.append(asked | {"html_url": f"{self.server.url}/{name}/pull/{len(pulls) + 1}"})
        return 201, pulls[-1]
