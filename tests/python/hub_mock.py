"""A hub on loopback, with one repository, and a store on another port for its weights."""

import hashlib
import ssl
import threading
from collections import namedtuple
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

NAME = "owner/tiny"
COMMIT = "c0" * 20
Request = namedtuple("Request", "server method revision file headers")


def is_large(file):
    return file.endswith((".safetensors", ".bin"))


def checksum(file, content):
    if is_large(file):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Reply:
    def __init__(self, status, headers=(), body=b""):
        self.status, self.body = status, body
        self.headers = {"Content-Length": len(body), **dict(headers)}
        self.stop_at = None  # Where the connection is closed, or with `stall` waits.
        self.stall = None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def answer(self):
        reply = self.server.hub.answer(self.server.role, self.command, self.path, self.headers)
        self.send_response(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(reply.body[: reply.stop_at])
            if reply.stall:
                reply.stall.wait(30)
                self.wfile.write(reply.body[reply.stop_at :])
            self.close_connection = reply.stop_at is not None

    do_GET = do_HEAD = answer  # noqa: N815

    def log_message(self, *arguments):
        pass


class Hub:
    """`alter(request, reply)` may change a reply, or return another."""

    def __init__(self, files):
        self.commits = {COMMIT: files}
        self.refs = {"main": COMMIT}
        self.files = files
        self.redirects = True
        self.alter = lambda request, reply: None
        self.requests = []
        self.servers = [self.serve("hub"), self.serve("store")]
        self.url, self.store = (f"http://127.0.0.1:{each.server_port}" for each in self.servers)

    def serve(self, role, context=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.hub, server.role = self, role
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        return server

    def serve_securely(self, certificate):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        self.servers.append(self.serve("hub", context))
        return f"https://127.0.0.1:{self.servers[-1].server_port}"

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def downloads(self, file=None):
        """The requests that asked for a file's bytes where they are."""
        return [
            each
            for each in self.requests
            if each.method == "GET"
            and file in (None, each.file)
            and (each.server == "store" or not (self.redirects and is_large(each.file)))
        ]

    def answer(self, server, method, path, headers):
        name, _, rest = path.partition("?")[0].partition("/resolve/")
        revision, _, file = map(unquote, rest.partition("/"))
        request = Request(server, method, revision, file, headers)
        self.requests.append(request)
        reply = self.usual_reply(name[1:], request)
        return self.alter(request, reply) or reply

    def usual_reply(self, name, request):
        commit = self.refs.get(request.revision, request.revision)
        if name != NAME:
            return Reply(404, {"X-Error-Code": "RepoNotFound"})
        if commit not in self.commits:
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        headers = {"X-Repo-Commit": commit}
        content = self.commits[commit].get(request.file)
        if content is None:
            return Reply(404, {**headers, "X-Error-Code": "EntryNotFound"})
        etag = f'"{checksum(request.file, content)}"'
        if request.server == "store":
            headers = {"ETag": f'"{"5" * 64}"'}  # Of a checksum's form, but not the file's.
        elif self.redirects and is_large(request.file):
            location = f"{self.store}/{NAME}/resolve/{commit}/{quote(request.file)}?sig=SIGNED"
            linked = {"Location": location, "X-Linked-Etag": etag, "X-Linked-Size": len(content)}
            return Reply(302, {**headers, **linked}, b"Found")
        else:
            headers["ETag"] = etag
        if "Range" not in request.headers:
            return Reply(200, headers, content)
        start = int(request.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        return Reply(206, headers, content[start:])
