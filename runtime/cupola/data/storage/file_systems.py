"""Chooses the `pyarrow.fs` file system for a location, and words its failures."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

from cupola.core.errors import CupolaError
from cupola.core.redaction import redact
from cupola.data.storage import driver_settings
from cupola.data.storage.locations import Location, is_remote, split_uri

if TYPE_CHECKING:
    from pyarrow.fs import FileSystem

TIMEOUT_VARIABLE = "CUPOLA_STORAGE_TIMEOUT"

_DEFAULT_TIMEOUT_SECONDS = 20
_MAX_CONNECT_SECONDS = 5
_MAX_ATTEMPTS = 4
_KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_DENIED = re.compile(r"ACCESS_DENIED|ACCESS_KEY|SIGNATURE|Token|HTTP status 40[13]|Permission")
_NO_METADATA = "AWS_EC2_METADATA_DISABLED"
_connecting = Lock()
_NO_BUCKET = re.compile("NO_SUCH_BUCKET|NoSuchBucket")


class StorageError(CupolaError):
    """Reports that an object store failed or refused, which says nothing about the data."""


class AccessDeniedError(StorageError):
    """Reports that an object store refused the credentials, or that they lack a right."""


class S3Settings(NamedTuple):
    """Says how to reach S3. It holds no credentials."""

    endpoint: str | None
    region: str | None
    timeout: float


def s3_settings() -> S3Settings:
    """Read the endpoint, the region and the timeout from this process's environment."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    endpoint = endpoint or driver_settings.ENDPOINT
    if endpoint and not re.fullmatch(r"https?://[^@?]+", endpoint):
        raise CupolaError(
            "AWS_ENDPOINT_URL must have the form https://HOST or http://HOST:PORT, with no "
            "credentials in it."
        )
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    region = region or driver_settings.REGION
    return S3Settings(endpoint, region or (endpoint and "us-east-1"), _timeout())


def file_system(location: Location) -> tuple[FileSystem, str]:
    """Return the file system of a location, and the path by which it knows the location."""
    if not is_remote(location):
        from pyarrow.fs import LocalFileSystem

        return LocalFileSystem(), os.fspath(location)
    kind, bucket, key = split_uri(str(location))
    keys = tuple(map(os.environ.get, (*_KEY_VARIABLES, "AWS_PROFILE")))
    with naming_failures(str(location), "reach"), _connecting:
        system = _connect(kind, bucket, s3_settings(), (os.getpid(), hash(keys)))
    return system, f"{bucket.partition('@')[0]}/{key}".rstrip("/")


@contextmanager
def naming_failures(location: str, action: str) -> Iterator[None]:
    """Turn a failed request about a URI into `StorageError`, unless the object is just missing."""
    import pyarrow as pa

    try:
        yield
    except FileNotFoundError:
        check_bucket(location)
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), location) from None
    except (OSError, pa.ArrowException) as error:
        raise _failure(location, action, str(error)) from None


def check_bucket(location: str) -> None:
    """Raise `StorageError` if a URI's bucket is missing, which looks like a missing file."""
    from pyarrow.fs import FileType

    system, path = file_system(location)
    try:
        is_missing = system.get_file_info(path.partition("/")[0]).type == FileType.NotFound
    except OSError as error:
        if isinstance(failure := _failure(location, "reach", str(error)), AccessDeniedError):
            return  # A policy may grant one prefix, and not the bucket.
        raise failure from None
    if is_missing:
        raise _failure(location, "reach", "NoSuchBucket")


def _failure(location: str, action: str, cause: str) -> StorageError:
    kind, bucket, _ = split_uri(location)
    endpoint = s3_settings().endpoint if kind == "s3" else None
    store = f"the store at {endpoint}" if endpoint else "the store"
    for secret in filter(None, map(os.environ.get, _KEY_VARIABLES)):
        cause = re.sub(rf"(?<![\w/-]){re.escape(secret)}(?![\w/-])", "***", cause)
    said = redact(re.sub(r"(?s)^When .*?: (?=AWS Error)", "", cause)).strip().rstrip(".")
    if _NO_BUCKET.search(said):
        problem = f"{store} has no bucket {bucket!r}. Create it, or correct the URI"
    elif _DENIED.search(said):
        where = " in AWS_ACCESS_KEY_ID or AWS_PROFILE," if kind == "s3" else ""
        problem = f"{store} denied access ({said}). Check the credentials{where} and their rights"
    else:
        problem = f"{store} failed or did not answer ({said}). Check it, and run this again"
    error_class = AccessDeniedError if _DENIED.search(said) else StorageError
    return error_class(f"Cannot {action} {location}: {problem}.")


def _timeout() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE) or str(_DEFAULT_TIMEOUT_SECONDS)
    if not text.isdecimal() or not int(text):
        raise CupolaError(f"{TIMEOUT_VARIABLE} must be a whole number of seconds; got {text!r}.")
    return float(text)


@lru_cache(maxsize=64)
def _connect(kind: str, bucket: str, s3: S3Settings, _identity: object) -> FileSystem:
    """Make a client. `_identity` keeps one from outliving a fork or a change of credentials."""
    from datetime import timedelta

    from pyarrow import cpp_version_info, fs

    if kind == "gs":
        return fs.GcsFileSystem(retry_time_limit=timedelta(seconds=s3.timeout * _MAX_ATTEMPTS))
    if kind == "abfs":
        return fs.FileSystem.from_uri(f"abfss://{bucket}/")[0]
    scheme, _, host = (s3.endpoint or "https://").partition("://")
    # It writes a small object in one request instead of three.
    newer = {"allow_delayed_open": True} if cpp_version_info.major >= 26 else {}
    with _without_metadata_service() if s3.endpoint else nullcontext():
        return fs.S3FileSystem(
            endpoint_override=host.rstrip("/") or None,
            scheme=scheme,
            region=s3.region or fs.resolve_s3_region(bucket),
            connect_timeout=min(s3.timeout, _MAX_CONNECT_SECONDS),
            request_timeout=s3.timeout,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=_MAX_ATTEMPTS),
            **newer,
        )


@contextmanager
def _without_metadata_service() -> Iterator[None]:
    """Keep a new client from asking EC2 for its region and credentials, unless the user chose.

    The SDK has no other switch than this variable, which it reads when a client is made.
    """
    if _NO_METADATA in os.environ:
        yield
        return
    os.putenv(_NO_METADATA, "true")
    try:
        yield
    finally:
        os.unsetenv(_NO_METADATA)
