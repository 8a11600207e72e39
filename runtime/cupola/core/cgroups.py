"""Reads the CPU and memory limits that a container or scheduler sets through Linux cgroups."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self


@dataclass(frozen=True)
class MemoryLimit:
    """Holds one cgroup's memory limit, and how much of it is free, in bytes."""

    total: int
    free: int


@dataclass(frozen=True)
class Cgroups:
    """Holds the folders of a process's cgroups and of all their ancestors, in v1 and v2."""

    cpu: tuple[Path, ...]
    memory: tuple[Path, ...]

    @classmethod
    def of_process(cls, process: Path = Path("/proc/self")) -> Self:
        """Find the cgroups of the process that has this folder under /proc."""
        return cls(_folders(process, "cpu"), _folders(process, "memory"))

    def cpu_limits(self) -> list[int]:
        """Return each CPU quota in cores, rounded up as the JVM rounds it."""
        limits = []
        for folder in self.cpu:
            names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
            words = [word for name in names for word in _read(folder / name).split()]
            if len(words) == 2 and words[0].isdecimal():  # No quota is "max" or -1.
                limits.append(math.ceil(int(words[0]) / int(words[1])))
        return limits

    def memory_limits(self) -> list[MemoryLimit]:
        """Return each memory limit in bytes. Cached files count as free: Linux drops them first."""
        limits = []
        for folder in self.memory:
            stat = dict(line.split() for line in _read(folder / "memory.stat").splitlines())
            if used := _read(folder / "memory.current"):
                totals = [_read(folder / "memory.max"), _read(folder / "memory.high")]
                cached = [stat.get("active_file", 0), stat.get("inactive_file", 0)]
            else:
                used = _read(folder / "memory.usage_in_bytes")
                # The second includes the groups above a container, which it cannot see.
                totals = [
                    _read(folder / "memory.limit_in_bytes"),
                    stat.get("hierarchical_memory_limit", ""),
                ]
                cached = [stat.get("total_active_file", 0), stat.get("total_inactive_file", 0)]
            taken = max(0, int(used or 0) - sum(map(int, cached)))
            limits += [
                MemoryLimit(total, max(0, total - taken))
                for total in map(int, filter(str.isdecimal, totals))
            ]
        return limits


def _folders(process: Path, controller: str) -> tuple[Path, ...]:
    groups = {}
    for line in _read(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = PurePosixPath(path)
        elif controller in controllers.split(","):
            groups["cgroup"] = PurePosixPath(path)
    folders = []
    for line in _read(process / "mountinfo").split("\n"):
        mount, _, filesystem = line.partition(" - ")
        kind, options = filesystem.partition(" ")[0], filesystem.rpartition(" ")[2].split(",")
        if kind not in groups or (kind == "cgroup" and controller not in options):
            continue
        # A container's mount shows only the part of the hierarchy from its own group down.
        root, mount_point = map(_unescaped, mount.split(" ")[3:5])
        if groups[kind].is_relative_to(root) and ".." not in groups[kind].parts:
            own = groups[kind].relative_to(root)
            folders += [Path(mount_point, group) for group in (own, *own.parents)]
    return tuple(folders)


def _unescaped(path: str) -> str:
    """Undo the octal escapes in which the kernel writes a mount's spaces and backslashes."""
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), path)


def _read(file: Path) -> str:
    """Return a file's text, or nothing where this system or this group lacks the file."""
    try:
        return os.fsdecode(file.read_bytes()).strip()
    except OSError:
        return ""
