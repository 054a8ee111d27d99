"""Which paths are in a store, the `Store` for each, and the errors of its requests."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator

from input_gen.io.stores.store import Replaced, Store, StoreError
from input_gen.lazy import has_tensorflow, tf

REQUESTS_AT_ONCE = 64

_WITH_CREDENTIALS = re.compile(r"\b(s3[an]?|gs)://[^/,]*[:@]")
_REFUSED = re.compile(r"AccessDenied|InvalidAccessKeyId|SignatureDoesNotMatch|status code: 40[13]")
_connected_by: set[int] = set()


def is_in_store(path: str) -> bool:
    scheme, has_scheme, _ = path.partition("://")
    if not has_scheme or scheme not in ("s3", "gs", "hdfs"):
        return False
    # A program that loads a TensorFlow plugin for a scheme has also given its settings to that.
    return scheme == "gs" or not (has_tensorflow() and is_known_to_tensorflow(path))


def is_known_to_tensorflow(path: str) -> bool:
    scheme, has_scheme, _ = path.partition("://")
    return not has_scheme or scheme in tf.io.gfile.get_registered_schemes()


def refuse_credentials(text: str) -> None:
    """Paths are logged and saved, so they must hold no secret. Nor does this error."""
    found = _WITH_CREDENTIALS.search(text)
    if found:
        raise ValueError(
            f"A path that begins with {found[1]}:// must go on with the bucket's name alone. Give "
            "credentials and endpoints in the environment, as in AWS_ACCESS_KEY_ID, "
            "AWS_ENDPOINT_URL or GOOGLE_APPLICATION_CREDENTIALS."
        )


@contextlib.contextmanager
def request(path: str) -> Iterator[tuple[Store, str]]:
    """Gives the path's store and its key there, and raises failures as `StoreError`."""
    refuse_credentials(path)
    scheme, _, rest = path.partition("://")
    place, _, name = rest.partition("/")
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if scheme == "gs":
        endpoint = os.environ.get("STORAGE_EMULATOR_HOST")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    require_own_connections(path)
    try:
        yield _connect(scheme, place, endpoint, region), name.strip("/")
    except Replaced:
        raise StoreError(
            f"{path} has been replaced while in use. Start again once it is whole."
        ) from None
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


def require_own_connections(path: str) -> None:
    """The clients' threads do not survive a fork, and using what is left crashes the parent."""
    if _connected_by - {os.getpid()}:
        raise StoreError(
            f"{path} cannot be read in a fork of a process that has used a store. Start this "
            "process with multiprocessing's 'spawn' or 'forkserver', or use the option `workers`."
        )


@functools.cache
def _connect(scheme: str, place: str, endpoint: str | None, region: str | None) -> Store:
    _connected_by.add(os.getpid())
    if scheme == "hdfs":
        from pyarrow.fs import HadoopFileSystem

        from input_gen.io.stores.hdfs import Hdfs

        return Hdfs(HadoopFileSystem.from_uri(f"hdfs://{place or 'default'}/"))
    from input_gen.io.stores.buckets import Bucket

    if endpoint and "://" not in endpoint:
        endpoint = f"http://{endpoint}" if scheme == "gs" else f"https://{endpoint}"
    return Bucket(scheme, place, endpoint, region)
