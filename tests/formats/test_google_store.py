"""`gs://`, against an emulator on loopback."""

import gzip
import json
import sys
import urllib.parse
import urllib.request

import pytest

import input_gen as ig
from tests.helpers import ID_SPEC, free_port, ids, wait_until

_SERVER = """if 1:
    import sys, time
    from gcp_storage_emulator.server import create_server
    create_server("127.0.0.1", int(sys.argv[1]), in_memory=True, default_bucket="lake").start()
    print("ready", flush=True)
    time.sleep(600)
"""


@pytest.fixture
def upload(spawn, monkeypatch):
    server = spawn(sys.executable, "-c", _SERVER, port := free_port())
    wait_until(lambda: "ready" in server.log.read_text(), server)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", address := f"http://127.0.0.1:{port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def send(name, content, **facts):
        parts = [
            ("application/json", json.dumps({"name": name, **facts}).encode()),
            ("text/csv", content),
        ]
        body = b"".join(
            b"--B\r\nContent-Type: %b\r\n\r\n%b\r\n" % (kind.encode(), x) for kind, x in parts
        )
        url = f"{address}/upload/storage/v1/b/lake/o?uploadType=multipart"
        headers = {"Content-Type": "multipart/related; boundary=B"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(urllib.request.Request(url, body + b"--B--", headers)).close()

    return send


@pytest.mark.slow
def test_folders_without_markers_are_read_and_a_transcoded_object_is_refused(upload):
    for day in range(5):
        upload(f"t/day={day}/hour=0/part.csv", b"id\n%d\n" % day)
    upload("t/day=1/", b"")
    assert ids(ig.TableInputGenerator("gs://lake/t", feature_spec=ID_SPEC)) == list(range(5))
    upload("z/part.csv", gzip.compress(b"id\n" + b"7\n" * 10_000), contentEncoding="gzip")
    with pytest.raises((ig.DataError, OSError), match="Content-Encoding: gzip"):
        ids(ig.TableInputGenerator("gs://lake/z", feature_spec=ID_SPEC))
