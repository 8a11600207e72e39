"""Watches the paths that are given to libraries which open files outside Python."""

import glob
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import partial, wraps
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

OnPath = Callable[[str, bool], None]
"""Takes a path or pattern, and whether it is being written."""

_DUCKDB = "read_\\w+|from_(csv_auto|parquet)|sql|query|from_query|execute"
_POLARS_WRITERS = "(write|sink)_(csv|parquet|ipc|json|ndjson)"
_SPARK_READER_AND_WRITER = [
    "DataFrameReader.load|csv|json|parquet|text|orc|xml|options?",
    "DataFrameWriter.save|csv|json|parquet|text|orc|xml",
]
# For each module, its functions that take a path or SQL; or a class and its methods.
_FUNCTIONS = {
    "pyarrow": ["memory_map|input_stream"],
    "pyarrow.csv": ["(read|open|write)_csv"],
    "pyarrow.dataset": ["dataset|write_dataset"],
    "pyarrow.feather": ["read_table|(read|write)_feather"],
    "pyarrow.ipc": ["open_(file|stream)"],
    "pyarrow.json": ["(read|open)_json"],
    "pyarrow.orc": ["(read|write)_table"],
    "pyarrow.parquet": [
        "read_(table|pandas|schema|metadata)|write_table",
        "ParquetFile.__init__",
        "ParquetDataset.__init__",
    ],
    "polars": [
        "(read|scan)_(?!database)\\w+",
        f"DataFrame.{_POLARS_WRITERS}",
        f"LazyFrame.{_POLARS_WRITERS}",
    ],
    "duckdb": [f"connect|{_DUCKDB}", f"DuckDBPyConnection.{_DUCKDB}"],
    "deltalake": ["DeltaTable.__init__"],
    "xgboost": ["Booster.load_model", "DMatrix.__init__"],
    "lightgbm": ["Booster.__init__"],
    "pyspark": ["SparkContext.textFile|wholeTextFiles|binaryFiles|addFile|addPyFile"],
    "pyspark.ml.util": ["MLReadable.load"],
    "pyspark.sql": [*_SPARK_READER_AND_WRITER, "SparkSession.sql"],
    "pyspark.sql.connect.readwriter": _SPARK_READER_AND_WRITER,
    "pyspark.sql.connect.session": ["SparkSession.sql|addArtifacts?"],
}
_WRITES = re.compile(r"DataFrameWriter|write_|sink_|connect$")
_TAKES_SQL = {"sql", "query", "from_query", "execute"}
_PATH_ARGUMENT = re.compile(r"(\w+_)?(paths?|file|uri|source|where|database|query|param(eter)?s)")
_QUOTED_PATH = re.compile(r"""['"`]([^'"`\n]*[./][^'"`\n]*)['"`]""")
_NO_LOCAL_PATH = re.compile(r"^\w{2,}:|^:memory:|\n")
_SQL_TARGET = re.compile(r"\bTO\s+'([^']+)'", re.IGNORECASE)
_MAX_PATH_LENGTH = 4096
_CALL = compile("__call()", "<cupola>", "eval")

_on_path: OnPath | None = None
_originals: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


@contextmanager
def watching_native_readers(on_path: OnPath) -> Iterator[None]:
    """Wrap the libraries' readers and writers, now or as each is imported, until the block ends."""
    global _on_path
    with ExitStack() as undo:
        for name in _FUNCTIONS.keys() & sys.modules.keys():
            _wrap_module(sys.modules[name], undo)
        sys.meta_path.insert(0, finder := _WrappingFinder(undo))
        undo.callback(sys.meta_path.remove, finder)
        _on_path = on_path
        try:
            yield
        finally:
            _on_path = None


def unwatched(value: Any) -> Any:
    """Return the library's own function in place of a wrapper, and any other value as it is."""
    return _originals.get(value, value) if type(value) is FunctionType else value


class _WrappingFinder(MetaPathFinder):
    def __init__(self, undo: ExitStack) -> None:
        self._undo = undo

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname, path) if fullname in _FUNCTIONS else None
        if not spec or not spec.loader:
            return None
        loader = spec.loader

        def execute_and_wrap(module: ModuleType) -> None:
            module.__loader__ = spec.loader = loader
            loader.exec_module(module)
            _wrap_module(module, self._undo)

        spec.loader = copy(loader)  # One loader serves all the modules of a zip file.
        spec.loader.exec_module = execute_and_wrap  # type: ignore[method-assign]
        return spec


def _wrap_module(module: ModuleType, undo: ExitStack) -> None:
    for entry in _FUNCTIONS[module.__name__]:
        class_name, _, pattern = entry.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        for name, original in list(vars(owner).items()) if owner else ():
            if re.fullmatch(pattern, name):
                function = getattr(original, "__func__", original)
                watched = _watched(function, owner, name, is_method=bool(class_name))
                setattr(
                    owner,
                    name,
                    classmethod(watched) if isinstance(original, classmethod) else watched,
                )
                undo.callback(setattr, owner, name, original)


def _watched(function: Any, owner: Any, name: str, is_method: bool) -> Callable[..., Any]:
    is_writing = bool(_WRITES.search(f"{owner.__name__}.{name}"))

    @wraps(function)
    def watched(*arguments: Any, **options: Any) -> Any:
        given = [
            *(arguments[1:] if is_method else arguments),
            *(v for k, v in options.items() if _PATH_ARGUMENT.fullmatch(k)),
        ]
        _report_paths(name, given, is_writing)
        if name not in _TAKES_SQL:
            return function(*arguments, **options)
        # DuckDB looks for a table among the variables of the frame that calls it.
        caller = sys._getframe(1)
        call = {"__call": partial(function, *arguments, **options)}
        return eval(_CALL, caller.f_globals, {**caller.f_locals, **call})

    _originals[watched] = function
    if not is_method:  # So that it pickles as a reference, as the original does.
        watched.__module__, watched.__qualname__ = owner.__name__, name
    return watched


def _report_paths(function: str, given: list[Any], is_writing: bool) -> None:
    if not (on_path := _on_path):
        return
    if function == "option":
        given = given[1:] if given[:1] == ["path"] else []
    if function in _TAKES_SQL:
        sql = given[0] if given and isinstance(given[0], str) else ""
        for target in _SQL_TARGET.findall(sql):
            on_path(target, True)
        quoted = [path for path in _QUOTED_PATH.findall(sql) if _is_known_path(path)]
        given = [*quoted, *(path for path in _paths(given[1:]) if _is_known_path(path))]
    elif function not in ("parquet", "write_table", "write_feather", "write_csv", "write_dataset"):
        given = given[:1]  # Later arguments are formats, schemas and the like.
    for path in _paths(given):
        if function == "connect":
            on_path(path, False)
        on_path(path, is_writing)


def _paths(values: Sequence[Any]) -> Iterator[str]:
    """List the local paths among these arguments."""
    for value in values:
        items = list(value.values()) if isinstance(value, dict) else value
        for item in items if isinstance(items, list | tuple) else [items]:
            if isinstance(item, str | os.PathLike) and isinstance(path := os.fspath(item), str):
                path = re.sub(r"^file:(//)?", "", path)
                if 0 < len(path) <= _MAX_PATH_LENGTH and not _NO_LOCAL_PATH.search(path):
                    yield os.path.expanduser(re.sub(r"\\(.)", r"\1", path))  # noqa: PTH111


def _is_known_path(text: str) -> bool:
    """Tell a path from the other quoted texts in SQL, by whether there is such a file."""
    path = next(_paths([text]), "")
    if not re.search(r"\w", path) or ".*" in path:  # That is a regular expression.
        return False
    is_there = os.path.exists(path)  # noqa: PTH110 - it may be too long for a path
    return is_there or any(glob.iglob(path, recursive=True))  # noqa: PTH207
