"""Reads and writes files in a local folder or an object store, through one set of functions.

A location is a string: an absolute local path, or a URI such as `s3://bucket/a b.csv`. A URI is
never percent-encoded, so all that follows the bucket is the object's name. A file that does not
exist raises `FileNotFoundError`. Any other failure of an object store raises `StorageError`.
"""

from cupola.data.storage.cache import fits_in_cache, is_cached, local_copy
from cupola.data.storage.file_systems import (
    AccessDeniedError,
    StorageError,
    file_system,
    s3_settings,
)
from cupola.data.storage.locations import as_location, is_remote, join, name_of, relative_to
from cupola.data.storage.operations import (
    ListedFile,
    copy,
    delete,
    delete_tree,
    download,
    exists,
    file_info,
    in_parallel,
    list_files,
    list_folder,
    open_input,
    open_output,
    size,
    upload,
    upload_whole,
)
from cupola.data.storage.root import STORAGE_VARIABLE, Storage

__all__ = [
    "STORAGE_VARIABLE",
    "AccessDeniedError",
    "ListedFile",
    "Storage",
    "StorageError",
    "as_location",
    "copy",
    "delete",
    "delete_tree",
    "download",
    "exists",
    "file_info",
    "file_system",
    "fits_in_cache",
    "in_parallel",
    "is_cached",
    "is_remote",
    "join",
    "list_files",
    "list_folder",
    "local_copy",
    "name_of",
    "open_input",
    "open_output",
    "relative_to",
    "s3_settings",
    "size",
    "upload",
    "upload_whole",
]
