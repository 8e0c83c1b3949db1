"""A stand-in for the Hub on loopback, with as much of its dataset API as the real clients use."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

API = re.compile(r"/api/datasets/([^/]+/[^/]+)(?:/(revision|tree|paths-info)/([^/]+)/?(.*))?")
FILE = re.compile(r"/datasets/([^/]+/[^/]+)/(resolve)/([^/]+)/(.*)")


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.revisions = {}

    def push(self, repo, files):
        """Commits the files, moves `main` there, and returns the commit."""
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.revisions[repo, "main"] = self.revisions[repo, commit] = commit, files
        return commit


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        url = urlsplit(self.path)
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        route = API.fullmatch(url.path) or FILE.fullmatch(url.path)
        repo, action, revision, path = route.groups("") if route else ("",) * 4
        if (repo, revision or "main") not in self.server.revisions:
            code = "RevisionNotFound" if (repo, "main") in self.server.revisions else "RepoNotFound"
            return self.send(404, b"", {"X-Error-Code": code})
        commit, files = self.server.revisions[repo, revision or "main"]
        path = unquote(path)
        entries = [{"type": "file", "path": name, "size": len(body), "oid": oid(body)} for name, body in files.items()]
        folders = sorted({name.rpartition("/")[0] for name in files} - {""})
        entries += [{"type": "directory", "path": name, "oid": commit} for name in folders]
        if action == "resolve" and path in files:
            return self.send(200, files[path], {"ETag": f'"{oid(files[path])}"', "X-Repo-Commit": commit})
        if action == "resolve" or (path and path not in folders):
            return self.send(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if action == "tree" and "recursive=true" in url.query.lower():
            reply = [entry for entry in entries if not path or entry["path"].startswith(path + "/")]
        elif action == "tree":
            reply = [entry for entry in entries if entry["path"].rpartition("/")[0] == path]
        elif action == "paths-info":
            reply = [entry for entry in entries if entry["path"] in parse_qs(form).get("paths", ())]
        else:
            reply = {"id": repo, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        return self.send(200, json.dumps(reply).encode(), {"Content-Type": "application/json"})

    do_GET = do_HEAD = do_POST = answer

    def send(self, status, body, headers):
        self.send_response(status)
        for key, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def oid(body):
    return hashlib.sha1(body).hexdigest()
