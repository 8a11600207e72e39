"""Summarises an exception: the user's file and line, the cause, and a next step if known."""

import linecache
import re
import sys
import traceback
from pathlib import Path

from cupola.core.errors import CupolaError
from cupola.core.redaction import redact
from cupola.core.user_modules import is_user_file

Frame = tuple[str, int]
"""A file and a line number."""

_ORIGIN = "cupola_origin"
_MAX_FRAMES = 3
_MAX_LINES = 6
_MAX_LINE_LENGTH = 400

_FRAME = re.compile(r'^\s*File "(.+)", line (\d+)', re.MULTILINE)
_SHIPPED_SOURCE = re.compile(r"/cupola-source-\d+\.zip/(.+)")
_WORKER_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n((?:[ \t].*\n)+)(.*)", re.M)
# Where a message stops speaking to the user: a JVM or native trace, or a query plan.
_NOISE = re.compile(
    r"\n\s*at [\w$./]+\(|\nStack trace:|\nJVM stacktrace:|(?<=SQLSTATE: \w{5});|\n SQLSTATE"
)
_QUERY_OR_PLAN = re.compile(r"\n== SQL|(?<=\d);\n")
_CANCELLED = re.compile(r"\bJob \d+ cancelled|OPERATION_CANCELED")
_KILLED = "A process of Spark's was killed, as for lack of memory. Try again, or give it more."
_CLASSIC_ONLY = (
    "Spark Connect has no sparkContext, RDDs or JVM objects. Use the DataFrame API here, such as "
    "mapInPandas, or build this job with a master that is not sc://."
)
_SERVER_GONE = "The Spark Connect server stopped answering. Check it, and build again."
_HINTS = {
    "Expecting data to be a DMatrix": (
        "Booster.predict takes xgboost.DMatrix(df), not a DataFrame. "
        "BoosterModelAdapter does this for you."
    ),
    "OutOfMemoryError": (
        "Add a larger profile, such as DRIVER_MEMORY_LARGE, to @configure or TBLPROPERTIES."
    ),
    "No space left on device": "The disk is full. Free some, as with `cupola gc`, and try again.",
    "Python worker exited unexpectedly": _KILLED,
    "ExecutorLostFailure": _KILLED,
    "JAVA_GATEWAY_EXITED": "Spark needs Java 17 or newer. Install it, or set JAVA_HOME.",
    "JVM_ATTRIBUTE_NOT_SUPPORTED": _CLASSIC_ONLY,
    "CONTEXT_UNAVAILABLE_FOR_REMOTE_CLIENT": _CLASSIC_ONLY,
    "sparkContext() is not implemented": _CLASSIC_ONLY,
    "rdd is not implemented": _CLASSIC_ONLY,
    "rdd() is not implemented": _CLASSIC_ONLY,
    "No FileSystem for scheme": (
        "Spark has no connector for that store. Add one to the cluster, such as hadoop-aws for S3."
    ),
    "Checkpoint directory has not been set": (
        "Spark has no folder for checkpoints that all executors reach. Use localCheckpoint()."
    ),
}


def describe_error(error: CupolaError | OSError) -> str:
    """Return the message and hints for an error that no line of the user's code caused."""
    return "\n".join([redact(str(error)), *_hints(str(error))])


def describe_failure(error: BaseException, repository: Path | None) -> str:
    """Summarise an error in the user's code: its last frames, its cause and any hints.

    Secrets are redacted, and paths inside `repository` are shown relative to it.
    """
    frames = [
        (frame.filename, frame.lineno or 0) for frame in traceback.extract_tb(error.__traceback__)
    ]
    if origin := getattr(error, _ORIGIN, None):
        frames = [origin]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno or 0))
        cause = f"{type(error).__name__}: {error.msg}"
    elif remote := _worker_traceback(str(error)):
        frames += [(_original(file), int(line)) for file, line in _FRAME.findall(remote[0])]
        cause = re.sub(r"^cupola\.core\.errors\.\w+: ", "", remote[1])
    else:
        cause = _cause(error)
    if origin and origin[0].lower().endswith(".sql"):  # The file's own line is shown instead.
        cause = _QUERY_OR_PLAN.split(cause)[0].replace(": \n", ": ", 1)

    lines = []
    user_frames = [frame for frame in dict.fromkeys(frames) if is_user_file(frame[0])]
    for file, line in user_frames[-_MAX_FRAMES:]:
        if code := linecache.getline(file, line).strip():
            inside = repository and Path(file).is_relative_to(repository)
            lines += [
                f"{Path(file).relative_to(repository or '') if inside else file}:{line}",
                f"    {code}",
            ]
    # Redacted before it is cut, since part of a secret would not be recognised.
    message = redact(_NOISE.split(cause)[0]).strip().splitlines()
    if not isinstance(error, CupolaError):
        message = [line[:_MAX_LINE_LENGTH] for line in message[:_MAX_LINES]]
    text = "\n".join(
        [*lines, *message, *getattr(error, "__notes__", ()), *_hints(cause, str(error))]
    )
    return redact(text)


def set_origin(error: BaseException, frame: Frame) -> None:
    """Have `describe_failure` show the line that caused an error which was raised later."""
    setattr(error, _ORIGIN, frame)


def _hints(message: str, full_error: str = "") -> list[str]:
    """Return the advice for each known symptom, unless the message already gives it.

    Spark's outer exceptions may hold the symptom, where the innermost says only EOF.
    """
    found = (
        hint for symptom, hint in _HINTS.items() if symptom in message or symptom in full_error
    )
    return [hint for hint in dict.fromkeys(found) if hint not in message]


def was_cancelled(error: BaseException) -> bool:
    """Tell whether Spark cancelled the job on request. It has no exception class for that."""
    causes = re.findall(r"^Caused by: org\.apache\.spark\.SparkException: .*", str(error), re.M)
    return any(map(_CANCELLED.search, [_NOISE.split(str(error))[0], *causes[:1]]))


def _original(file: str) -> str:
    """Return the user's own file, for one that an executor imported from an archive of them."""
    if not (shipped := _SHIPPED_SOURCE.search(file)):
        return file
    candidates = (Path(folder, shipped[1]) for folder in sys.path)
    return str(next(filter(Path.is_file, candidates), file))


def _worker_traceback(message: str) -> tuple[str, str] | None:
    """Return the frames and message of the error that a Python worker raised, if one did."""
    found = list(_WORKER_TRACEBACK.finditer(message))
    return (found[-1][1], message[found[-1].start(2) :]) if found else None


def _cause(error: BaseException) -> str:
    if isinstance(error, CupolaError):
        return str(error)
    if "StatusCode.UNAVAILABLE" in str(error):
        return _SERVER_GONE
    if java := getattr(error, "java_exception", None):
        # The outer exceptions only say that a job, a stage or a task failed.
        causes = re.findall(r"^(?:Caused by)?: (.*)", str(error), re.MULTILINE)
        return str(causes[-1] if causes else java)
    return f"{type(error).__name__}: {error}"
