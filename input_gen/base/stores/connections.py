"""Which paths are in a store, the Arrow filesystem for each, and the errors of its requests."""

import contextlib
import datetime
import functools
import os
import re
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

REQUESTS_AT_ONCE = 64

_S3_ATTEMPTS = 8  # The waits between them add up to about 6 seconds.
_GCS_PATIENCE = datetime.timedelta(seconds=60)
_WITH_CREDENTIALS = re.compile(r"\b(s3[an]?|gs)://[^/,]*[:@]")
_REFUSED = re.compile(r"ACCESS_DENIED|ACCESS_KEY|SIGNATURE|PERMISSION_DENIED|UNAUTH|status 40[13]")


class StoreError(OSError):
    """A request has failed, or an object is no longer the one that was listed."""


def is_in_store(path: str) -> bool:
    scheme, has_scheme, _ = path.partition("://")
    if not has_scheme or scheme not in ("s3", "gs", "hdfs"):
        return False
    # A program that loads a TensorFlow plugin for a scheme has also given its settings to that.
    return scheme == "gs" or not is_known_to_tensorflow(path)


def is_known_to_tensorflow(path: str) -> bool:
    scheme, has_scheme, _ = path.partition("://")
    return not has_scheme or scheme in tf.io.gfile.get_registered_schemes()


def refuse_credentials(text: str) -> None:
    """Paths are logged and saved, so they must hold no secret. Nor does this error."""
    if found := _WITH_CREDENTIALS.search(text):
        raise ValueError(
            f"A path that begins with {found[1]}:// must go on with the bucket's name alone. Give "
            "credentials and endpoints in the environment, as in AWS_ACCESS_KEY_ID, "
            "AWS_ENDPOINT_URL or GOOGLE_APPLICATION_CREDENTIALS."
        )


@contextlib.contextmanager
def request(path: str) -> Iterator[tuple[Any, str]]:
    """Gives the path's filesystem and its name there, and raises failures as `StoreError`."""
    refuse_credentials(path)
    scheme, _, rest = path.partition("://")
    place, _, name = rest.partition("/")
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    endpoint = os.environ.get("STORAGE_EMULATOR_HOST") if scheme == "gs" else endpoint
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    try:
        filesystem = _connect(scheme, place, endpoint, region)
        yield filesystem, f"/{name}" if scheme == "hdfs" else rest.rstrip("/")
    except StoreError:
        raise
    except OSError as error:
        cause = " ".join(str(error).split()).rstrip(".")
        if isinstance(error, PermissionError) or _REFUSED.search(cause):
            text = f"Access to {path} is refused. Check the credentials, and what they may do."
        elif isinstance(error, FileNotFoundError):
            text = f"{path} is not there."
        else:
            text = f"A request for {path} has failed. Check the store and the network, and go on."
        raise StoreError(f"{text} The store's answer: {cause}.") from None


@functools.cache
def _connect(scheme: str, place: str, endpoint: str | None, region: str | None) -> Any:
    import pyarrow as pa
    from pyarrow import fs

    # Arrow opens as many connections as it may have threads.
    pa.set_io_thread_count(max(pa.io_thread_count(), REQUESTS_AT_ONCE))
    if scheme == "gs" and endpoint:
        protocol, _, host = endpoint.rpartition("://")
        own = {"endpoint_override": host, "scheme": protocol or "http", "anonymous": True}
        return fs.GcsFileSystem(retry_time_limit=_GCS_PATIENCE, **own)
    if scheme == "gs":
        return fs.GcsFileSystem(retry_time_limit=_GCS_PATIENCE)
    if scheme == "hdfs":
        return fs.HadoopFileSystem.from_uri(f"hdfs://{place or 'default'}/")
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region if region or endpoint else fs.resolve_s3_region(place),
        retry_strategy=fs.AwsDefaultS3RetryStrategy(_S3_ATTEMPTS),
    )
