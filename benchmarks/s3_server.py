"""moto's S3 server in a process of its own on loopback. It counts requests, and fails on demand."""

import contextlib
import gzip
import json
import logging
import os
import pathlib
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from typing import Any

SECRET = "made-up-secret-key"

_ACCOUNT, _REGION = "123456789012", "us-east-1"
_ERRORS = {301: "PermanentRedirect", 403: "AccessDenied", 503: "SlowDown"}


class Server:
    """The client's side. `environment` has all that a client needs, so it asks no other host."""

    def __init__(self, port: int) -> None:
        self._address = f"http://127.0.0.1:{port}"
        self.environment = {
            "AWS_ENDPOINT_URL": self._address,
            "AWS_ENDPOINT_URL_S3": self._address,
            "AWS_REGION": _REGION,
            "AWS_ACCESS_KEY_ID": "made-up-id",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "127.0.0.1",
        }

    def upload(self, folder: os.PathLike[str], bucket: str) -> str:
        """Puts a folder's files into a bucket, which may be new. Returns its URL."""
        self._ask("upload", folder=os.fspath(folder), bucket=bucket)
        return f"s3://{bucket}"

    def behave(self, *, delay: float = 0, fault: Any = None, times: int = -1, at: str = "") -> None:
        """From now on, each request waits. Those that match `at` meet a fault, so many times.

        Args:
            fault: An HTTP status, `"drop"` to close the connection within the answer, or
                `"inflate"` to send a whole object inflated, as Google does if it is stored so.
            at: A text in the method and path, as in `"GET /bucket/part-3"`.
        """
        self._ask("behave", delay=delay, fault=fault, times=times, at=at)

    def take_counts(self) -> dict[str, int]:
        """The `requests`, the `bytes` of objects sent and the `faults`, since the last call."""
        return dict(self._ask("take_counts"))

    def _ask(self, action: str, **options: Any) -> Any:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self._address}/_{action}", json.dumps(options).encode()) as answer:
            return json.load(answer)


@contextlib.contextmanager
def serving() -> Iterator[Server]:
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield Server(int(process.stdout.readline()))
        finally:
            process.kill()


class _Application:
    def __init__(self) -> None:
        from moto.moto_server.werkzeug_app import create_backend_app

        self._s3, self._lock = create_backend_app("s3"), threading.Lock()
        self._counts = dict.fromkeys(("requests", "bytes", "faults"), 0)
        self.behave(delay=0, fault=None, times=0, at="")

    def upload(self, folder: str, bucket: str) -> None:
        from moto.s3.models import s3_backends

        backend = s3_backends[_ACCOUNT]["aws"]
        if bucket not in backend.buckets:
            backend.create_bucket(bucket, _REGION)
        for path in filter(pathlib.Path.is_file, pathlib.Path(folder).rglob("*")):
            backend.put_object(bucket, str(path.relative_to(folder)), path.read_bytes())

    def behave(self, delay: float, fault: Any, times: int, at: str) -> None:
        self._delay, self._fault, self._times, self._at = delay, fault, times, at

    def take_counts(self) -> dict[str, int]:
        counts, self._counts = self._counts, dict.fromkeys(self._counts, 0)
        return counts

    def __call__(self, request: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        if (path := request["PATH_INFO"]).startswith("/_"):
            options = json.loads(request["wsgi.input"].read(int(request["CONTENT_LENGTH"])))
            respond("200 OK", [])
            return [json.dumps(getattr(self, path[2:])(**options)).encode()]
        if "HTTP_AUTHORIZATION" not in request:  # Google's client signs nothing for an emulator.
            request["HTTP_AUTHORIZATION"] = (
                f"AWS4-HMAC-SHA256 Credential=none/20260101/{_REGION}/s3/x"
            )
            for key in request.keys() & {"RAW_URI", "REQUEST_URI"}:
                request[key] = request[key].replace("%2D", "-").replace("%2F", "/")
        with self._lock:
            is_hit = self._times and self._at in f"{request['REQUEST_METHOD']} {path}"
            fault = self._fault if is_hit else None
            self._times -= bool(fault)
            self._counts["requests"] += 1
            self._counts["faults"] += bool(fault)
        time.sleep(self._delay)
        if fault in _ERRORS:
            respond(f"{fault} {_ERRORS[fault]}", [("Content-Type", "application/xml")])
            return [f"<Error><Code>{_ERRORS[fault]}</Code></Error>".encode()]
        if fault == "inflate":
            whole = {key: x for key, x in request.items() if key != "HTTP_RANGE"}

            def without_length(status: str, headers: list[tuple[str, str]]) -> None:
                respond(status, [x for x in headers if x[0].lower() != "content-length"])

            return iter([gzip.decompress(b"".join(self._s3(whole, without_length)))])
        body = b"".join(self._s3(request, respond))
        with self._lock:
            self._counts["bytes"] += len(body) * ("HTTP_RANGE" in request)
        return [body[: len(body) // 2] if fault else body]


if __name__ == "__main__":
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, _Application(), threaded=True)
    print(server.port, flush=True)
    server.serve_forever()
