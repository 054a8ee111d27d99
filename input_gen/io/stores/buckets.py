"""S3 and Google Cloud Storage, through `obstore`."""

import contextlib
import datetime
import pathlib
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import obstore
from obstore import exceptions
from obstore.store import GCSStore, S3Store

from input_gen.io.stores import credentials
from input_gen.io.stores.store import Replaced, Status, Store

_RETRIES = 8  # The waits between them add up to at most about 15 seconds.
_FIRST_WAIT_SECONDS = 0.1
_LONGEST_WAIT_SECONDS = 4
_CUT_OFF = re.compile(r"list response body", re.IGNORECASE)
_REDIRECTED = re.compile(r"redirect|AuthorizationHeaderMalformed|PermanentRedirect", re.IGNORECASE)


class Bucket(Store):
    def __init__(self, scheme: str, name: str, endpoint: str | None, region: str | None) -> None:
        self._scheme = scheme
        self._name = name
        self._endpoint = endpoint
        self._store = self._connect(region)

    def object_status(self, key: str) -> Status | None:
        with contextlib.suppress(FileNotFoundError):
            if key:
                return _status_of(self._ask(obstore.head, key))
            return None
        return None

    def has_folder(self, key: str) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return bool(
                self._ask(lambda x: next(iter(obstore.list(x, key, chunk_size=1)), key == ""))
            )
        return False

    def entries(self, key: str, *, recursive: bool) -> Iterator[tuple[str, Status]]:
        with contextlib.suppress(FileNotFoundError):
            if recursive:
                found = {"objects": self._ask(lambda store: obstore.list(store, key).collect())}
            else:
                found = self._ask(obstore.list_with_delimiter, key)
            yield from ((each["path"], _status_of(each)) for each in found["objects"])
            yield from ((each, Status(True)) for each in found.get("common_prefixes", ()))

    def read(self, key: str, span: tuple[int, int] | None = None, tag: str = "") -> bytes:
        options: Any = {"range": span} if span else {}
        options |= {"if_match": tag} if tag else {}

        def get(store: Any) -> bytes:
            answer = obstore.get(store, key, options=options)
            if tag and answer.meta["e_tag"] not in (tag, None):  # Not every store heeds If-Match.
                raise Replaced
            return answer.bytes().to_bytes()

        return bytes(self._ask(get))

    def upload(self, local: str, key: str) -> None:
        self._ask(obstore.put, key, pathlib.Path(local))

    def move(self, key: str, target: str) -> None:
        self._ask(obstore.rename, key, target)

    def delete(self, key: str, *, is_folder: bool) -> None:
        for each in [x for x, _ in self.entries(key, recursive=True)] if is_folder else [key]:
            self._ask(obstore.delete, each)

    def _ask(self, request: Any, *arguments: Any, may_move: bool = True) -> Any:
        try:
            return _with_whole_body(lambda: request(self._store, *arguments))
        except exceptions.PreconditionError:
            raise Replaced from None
        except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError) as error:
            raise PermissionError(_cause_of(error)) from None
        except exceptions.InvalidPathError as error:
            raise OSError(f"{_cause_of(error)}. Copy such objects to keys without `//`") from None
        except (exceptions.BaseError, ValueError) as error:
            cause = _cause_of(error)
            if may_move and self._scheme == "s3" and _REDIRECTED.search(cause):
                self._store = self._connect(_region_of(self._name, self._endpoint))
                return self._ask(request, *arguments, may_move=False)
            if self._scheme == "gs" and re.search("non-partial|Content-Length", cause):
                cause += ". If the object has Content-Encoding: gzip, upload it without that"
            raise (FileNotFoundError if "NoSuchBucket" in cause else OSError)(cause) from None

    def _connect(self, region: str | None) -> Any:
        backoff = {"init_backoff": datetime.timedelta(seconds=_FIRST_WAIT_SECONDS), "base": 2}
        patience = {"max_retries": _RETRIES, "retry_timeout": datetime.timedelta(minutes=3)}
        options: dict[str, Any] = {
            "retry_config": {
                **patience,
                "backoff": {
                    **backoff,
                    "max_backoff": datetime.timedelta(seconds=_LONGEST_WAIT_SECONDS),
                },
            },
            # An endpoint that the user has named may be plain HTTP.
            "client_options": {
                "allow_http": bool(self._endpoint),
                "timeout": "5m",
                "read_timeout": "30s",
            },
        }
        if self._scheme == "gs":
            if self._endpoint:  # An emulator.
                options |= {"base_url": self._endpoint, "skip_signature": True}
            else:
                options["credential_provider"] = credentials.of_googles_file()
            return GCSStore(self._name, **options)
        options |= {"endpoint": self._endpoint} if self._endpoint else {}
        options["credential_provider"], own_region = credentials.of_an_aws_profile()
        return S3Store(self._name, region=region or own_region or "us-east-1", **options)


def _with_whole_body(request: Callable[[], Any]) -> Any:
    """`obstore` retries a listing only until its answer has begun."""
    for attempt in range(_RETRIES):
        try:
            return request()
        except exceptions.GenericError as error:
            if not _CUT_OFF.search(_cause_of(error)):
                raise
        time.sleep(min(_FIRST_WAIT_SECONDS * 2**attempt, _LONGEST_WAIT_SECONDS))
    return request()


def _region_of(bucket: str, endpoint: str | None) -> str | None:
    """S3 names it in every answer about the bucket, also in a refusal."""
    import boto3
    import botocore.config
    import botocore.exceptions

    unsigned = botocore.config.Config(signature_version=botocore.UNSIGNED)
    client = boto3.client("s3", "us-east-1", endpoint_url=endpoint, config=unsigned)
    try:
        answer = client.head_bucket(Bucket=bucket)
    except botocore.exceptions.ClientError as error:
        answer = error.response
    return answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region") or None


def _status_of(facts: Any) -> Status:
    seconds = int(facts["last_modified"].timestamp())
    return Status(False, facts["size"], seconds * 10**9, facts["e_tag"] or "")


def _cause_of(error: Exception) -> str:
    return str(error).partition("\n\nDebug source")[0]
