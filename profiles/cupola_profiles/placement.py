"""Turns a job's merged profiles into Spark settings for one machine, a cluster or Connect."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from cupola.core import conf
from cupola.core.errors import CupolaError
from cupola.core.redaction import remember_secrets
from cupola_profiles.catalogue import Resolution

_FOUNDRY_DEFAULTS = {
    "spark.executor.instances": "2",
    "spark.executor.cores": "2",
    "spark.executor.memory": "6g",
    "spark.task.cpus": "1",
}
_OFF_HEAP_PERCENT = "spark.cupola.offHeapPercent"
_HEAP_SHARE = 0.6  # The rest is for Python workers and boosters, which live outside the JVM.
_MEGABYTES_PER_SLOT = 512

# Spark reads these `spark.sql` keys once, when the session starts.
_STATIC_SQL = re.compile(
    r"spark\.sql\.(extensions|warehouse\.|catalogImplementation|globalTempDatabase|hive\.metastore)"
)
# Keys that decide the local JVM's size, or what a fit may ask for, instead of being passed on.
_FOLDED_LOCALLY = re.compile(
    r"spark\.((driver|executor)\.(memory|cores|instances)|(executor|task)\.resource\.gpu\.amount"
    r"|dynamicAllocation\.(enabled|maxExecutors))"
)
_CLUSTER_ONLY = re.compile(
    r"spark\.(\w+\.memoryOverhead|\w+\.resource\..*|dynamicAllocation\..*|cupola\.offHeapPercent"
    r"|speculation|kubernetes\..*|yarn\..*|master)"
)
_CONNECT_URL = re.compile(r"sc://(\[[\w:.]+\]|[\w.-]+)(:(?P<port>\d+))?(/(;[\w-]+=[^;=?#\s]*)*)?")
_MAX_PORT = 65535


@dataclass(frozen=True)
class Machine:
    """Holds the cores and memory that a local session may use."""

    cores: int
    megabytes: int

    @classmethod
    def this(cls) -> Self:
        """Measure this machine, within its container's limits."""
        return cls(conf.usable_cores(), conf.total_memory() >> 20)


@dataclass(frozen=True)
class SparkSettings:
    """Holds a job's Spark settings, divided by when they can be set."""

    jvm: dict[str, str]
    """The settings that are fixed when the JVM starts. Jobs that agree on these share a process."""
    session: dict[str, str]
    """The settings that are set for one job, and restored after it."""
    notes: tuple[str, ...]
    """What was capped or not applied."""


def on_machine(resolution: Resolution, machine: Machine) -> SparkSettings:
    """Return the settings for running a job on one machine.

    One JVM is both driver and executors, so sizes are merged, then capped to the machine.
    """
    asked = _FOUNDRY_DEFAULTS | resolution.settings
    jvm, session = _split(asked)
    task_cpus = _number(asked, "spark.task.cpus")
    notes = list(resolution.notes)

    def note(keys: Iterable[str], text: str) -> None:
        profiles = dict.fromkeys(resolution.set_by[k] for k in keys if k in resolution.set_by)
        notes.extend(f"{profile} {text}" for profile in profiles)

    heaps = [key for key in ("spark.driver.memory", "spark.executor.memory") if key in asked]
    heaps = [key for key in heaps if key in resolution.settings] or heaps
    most = int(machine.megabytes * _HEAP_SHARE)
    heap = min(most, max(_megabytes(asked, key) for key in heaps))
    note([k for k in heaps if _megabytes(asked, k) > most], f"is capped to {most / 1024:.1f}g here")

    executors = _number(asked, "spark.executor.instances")
    fit_slots = min(executors, machine.megabytes // _MEGABYTES_PER_SLOT)
    slots = max(1, machine.cores // task_cpus, fit_slots if conf.PORTS_OPEN in asked else 1)
    if slots < executors:
        note(["spark.executor.instances"], f"is capped to {slots} task slot(s) here")
    cores = [key for key in ("spark.driver.cores", "spark.executor.cores") if key in asked]
    too_many = [key for key in cores if _number(asked, key) > machine.cores]
    note(too_many, f"is capped to {machine.cores} core(s) here")

    jvm = {key: value for key, value in jvm.items() if not _FOLDED_LOCALLY.fullmatch(key)}
    notes += _not_applied(resolution, filter(_CLUSTER_ONLY.fullmatch, jvm), "locally")
    jvm = {key: value for key, value in jvm.items() if not _CLUSTER_ONLY.fullmatch(key)}

    jvm |= {"spark.master": f"local[{slots * task_cpus}]", "spark.driver.memory": f"{heap}m"}
    return SparkSettings(jvm, session, tuple(notes))


def on_cluster(resolution: Resolution, master: str) -> SparkSettings:
    """Return the settings for a cluster, whose own defaults apply where no profile sets a key.

    A Spark Connect server has already started, so it takes only a session's settings.
    """
    asked = _FOUNDRY_DEFAULTS | resolution.settings
    jvm, session = _split(resolution.settings)
    if "spark.executor.instances" not in resolution.settings:
        del session[conf.SLOTS]
    if conf.is_connect_url(master):
        _check_connect_url(master)
        notes = _not_applied(resolution, jvm, "through Spark Connect, where the server decides")
        return SparkSettings({"spark.master": master}, session, (*resolution.notes, *notes))
    executors = _number(asked, "spark.executor.instances")
    if executors == 0:
        return on_machine(resolution, Machine.this())
    if conf.SLOTS in session and "spark.executor.cores" in jvm:
        # A standalone master goes by total cores, and ignores spark.executor.instances.
        jvm.setdefault("spark.cores.max", str(executors * _number(asked, "spark.executor.cores")))
    if jvm.pop(_OFF_HEAP_PERCENT, None):
        total = _megabytes(asked, "spark.executor.memory")
        off_heap = total * _number(asked, _OFF_HEAP_PERCENT) // 100
        jvm["spark.executor.memory"] = f"{total - off_heap}m"
        jvm |= {"spark.memory.offHeap.enabled": "true", "spark.memory.offHeap.size": f"{off_heap}m"}
    return SparkSettings(jvm | {"spark.master": master}, session, resolution.notes)


def _check_connect_url(url: str) -> None:
    remember_secrets({"master": url})
    if not (parts := _CONNECT_URL.fullmatch(url)) or int(parts["port"] or 0) > _MAX_PORT:
        # It is not quoted, since a token in a malformed URL may not be recognised.
        raise CupolaError(
            "A Spark Connect URL has the form sc://HOST:PORT, and may end in /;NAME=VALUE;... "
            "to give a token or other options. In a value, write = as %3D and ; as %3B."
        )


def _not_applied(resolution: Resolution, keys: Iterable[str], where: str) -> list[str]:
    by_profile = defaultdict(list)
    for key in keys:
        by_profile[resolution.set_by[key]].append(key)
    return [f"{name}: {', '.join(own)} is not applied {where}" for name, own in by_profile.items()]


def _split(settings: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the JVM's settings, and the session's together with what the profiles allow a fit."""
    session = {
        key: value
        for key, value in settings.items()
        if key.startswith("spark.sql.") and not _STATIC_SQL.match(key)
    }
    jvm = {k: v for k, v in settings.items() if k not in session and k != conf.PORTS_OPEN}

    asked = _FOUNDRY_DEFAULTS | dict(settings)
    per_executor = _number(asked, "spark.executor.cores") // _number(asked, "spark.task.cpus")
    if has_gpu := "spark.task.resource.gpu.amount" in asked:
        per_executor = 1
    allowed = {
        conf.SLOTS: str(max(1, _number(asked, "spark.executor.instances") * max(1, per_executor))),
        conf.PORTS_OPEN: asked.get(conf.PORTS_OPEN, "false"),
        conf.GPU_ENABLED: str(has_gpu).lower(),
        conf.DYNAMIC_ALLOCATION: asked.get("spark.dynamicAllocation.enabled", "false"),
    }
    return jvm, session | allowed


def _number(settings: Mapping[str, str], key: str) -> int:
    least = 0 if key == "spark.executor.instances" else 1
    if not settings[key].isdecimal() or int(settings[key]) < least:
        raise CupolaError(f"A profile sets {key} to {settings[key]!r}. Use a whole number above 0.")
    return int(settings[key])


def _megabytes(settings: Mapping[str, str], key: str) -> int:
    if (size := conf.megabytes(settings[key])) is None:
        raise CupolaError(f"A profile sets {key} to {settings[key]!r}. Use a size like 512m or 6g.")
    return size
