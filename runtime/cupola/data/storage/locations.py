"""Checks and combines locations, without touching what they name."""

import os
import re
from pathlib import Path

from cupola.core.errors import CupolaError

Location = str | os.PathLike[str]

_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://([^/]*)(.*)", re.DOTALL)
_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "abfs": "abfs", "abfss": "abfs"}
_BUCKET = re.compile(r"[\w.-]+", re.ASCII)
_AZURE_CONTAINER = re.compile(r"[a-z0-9$-]+@[a-z0-9]+\.[a-z0-9.-]+")
_SIGNED = re.compile(
    r"[?&](sig|[\w.-]*(signature|credential|token|secret|password|access_?key)[\w.-]*)=", re.I
)


def is_remote(location: Location) -> bool:
    """Tell whether a location is a URI, as opposed to a local path."""
    return isinstance(location, str) and bool(_URI.match(location))


def as_location(given: Location) -> str:
    """Turn a user's path or URI into a location, or refuse it with `CupolaError`."""
    if not (uri := isinstance(given, str) and _URI.match(given)):
        return str(Path(given).expanduser().absolute())
    scheme, bucket, key = uri[1].lower(), uri[2], uri[3]
    if scheme == "file" and not bucket:
        return str(Path(key))
    is_azure = _SCHEMES.get(scheme) == "abfs"
    is_bucket = (_AZURE_CONTAINER if is_azure else _BUCKET).fullmatch(bucket)
    # Until it is known to hold no secret, no message repeats the URI.
    if scheme not in _SCHEMES:
        raise CupolaError(
            f"Cupola cannot open {scheme}:// URIs. Give a local path, or an s3://, gs:// or "
            "abfs:// URI."
        )
    if _SIGNED.search(given) or (not is_bucket and "@" in given):
        raise CupolaError(
            f"The {scheme}:// URI has credentials in it, which would be stored and shown. Leave "
            "them out, and set them as the store's own tools do, as in AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY."
        )
    if not is_bucket:
        form = "CONTAINER@ACCOUNT.dfs.core.windows.net" if is_azure else "BUCKET"
        raise CupolaError(
            f"The URI must have the form {scheme}://{form}/PATH. The address of an S3 server "
            "belongs in AWS_ENDPOINT_URL."
        )
    key = key.rstrip("/")
    if {"", ".", ".."} & set(key.split("/")[1:]):
        raise CupolaError(f"{given} has an empty part, `.` or `..` in its path. Write it plainly.")
    return f"{scheme if is_azure else _SCHEMES[scheme]}://{bucket}{key}"


def split_uri(location: str) -> tuple[str, str, str]:
    """Return a URI's kind of store ("s3", "gs" or "abfs"), its bucket and its object's name."""
    uri = _URI.match(location)
    if not uri or uri[1] not in _SCHEMES:
        raise CupolaError("A location must be a local path, or an s3://, gs:// or abfs:// URI.")
    return _SCHEMES[uri[1]], uri[2], uri[3].strip("/")


def join(location: Location, *names: str) -> str:
    """Return the location of something inside a folder."""
    return "/".join([os.fspath(location).rstrip("/"), *filter(None, names)]) or "/"


def name_of(location: Location) -> str:
    """Return the last part of a location."""
    return os.fspath(location).rstrip("/").rpartition("/")[2]


def relative_to(location: Location, folder: Location) -> str:
    """Return a location's path within a folder, or raise `ValueError` if it is elsewhere."""
    whole, prefix = os.fspath(location), f"{os.fspath(folder).rstrip('/')}/"
    if not whole.startswith(prefix):
        raise ValueError(f"{whole} is not in {folder}")
    return whole.removeprefix(prefix)
