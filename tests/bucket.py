"""The part of Cloud Storage's JSON API that gcsfs uses, on loopback."""

import datetime
import http.server
import json
import re
import urllib.parse


class Bucket(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.objects, self.uploads, self.downloads, self.writes = {}, [], [], []
        self.bytes_allowed = float("inf")  # in one upload
        self.url = f"http://127.0.0.1:{self.server_port}"

    def put(self, name, content):
        self.objects[name] = content, datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        self.writes.append(name)

    def put_tree(self, folder, prefix):
        """With the empty objects that the web console and gcsfuse make for folders."""
        for path in [folder, *folder.rglob("*")]:
            name = f"{prefix}/{path.relative_to(folder)}".removesuffix("/.")
            self.put(*((name + "/", b"") if path.is_dir() else (name, path.read_bytes())))

    def facts(self, name):
        content, updated = self.objects[name]
        return {"kind": "storage#object", "bucket": "b", "name": name, "size": str(len(content)), "updated": updated}


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def parsed(self):
        url = urllib.parse.urlsplit(self.path)
        return url.path, urllib.parse.unquote(url.path.partition("/b/b/o/")[2]), dict(urllib.parse.parse_qsl(url.query))

    def do_GET(self):
        (path, name, query), bucket = self.parsed(), self.server
        if path.endswith("/b/b"):
            self.reply({"name": "b"})
        elif path.rstrip("/").endswith("/b/b/o"):
            prefix = query.get("prefix", "")
            rests = [key.removeprefix(prefix) for key in sorted(bucket.objects) if key.startswith(prefix)]
            deep = {rest for rest in rests if "/" in rest and query.get("delimiter")}
            items = [bucket.facts(prefix + rest) for rest in rests if rest not in deep]
            self.reply({"items": items, "prefixes": sorted({f"{prefix}{rest.split('/')[0]}/" for rest in deep})})
        elif name not in bucket.objects:
            self.reply({"error": {"code": 404, "message": "No such object"}}, 404)
        elif query.get("alt") == "media":
            first, last = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "bytes=0-")).groups()
            bucket.downloads.append(name)
            self.reply(bucket.objects[name][0][int(first) : int(last) + 1 if last else None])
        else:
            self.reply(bucket.facts(name))

    def do_POST(self):
        (_, _, query), bucket = self.parsed(), self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "upload_id" in query:
            name, content = bucket.uploads[int(query["upload_id"])]
            if len(content) + len(body) > bucket.bytes_allowed:
                return self.reply({"error": {"code": 403, "message": "Forbidden"}}, 403)
            content += body
            if not self.headers["Content-Range"].endswith(f"/{len(content)}"):
                return self.reply(b"", 308, Range=f"bytes=0-{len(content) - 1}")
        elif query["uploadType"] == "resumable":
            bucket.uploads.append((json.loads(body)["name"], bytearray()))
            return self.reply(b"", Location=f"{bucket.url}/upload?upload_id={len(bucket.uploads) - 1}")
        else:
            _, facts, part, _ = body.split(body[: body.index(b"\n")])
            name, content = json.loads(facts.partition(b"\n\n")[2])["name"], part.partition(b"\n\n")[2][:-1]
        bucket.put(name, bytes(content))
        self.reply(bucket.facts(name))

    def do_DELETE(self):
        self.server.objects.pop(self.parsed()[1], None)  # With no name, it cancels an upload.
        self.reply(b"", 204)
