"""The cores and memory that this process may really use, under cgroups v1 or v2."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

MEMBERSHIP, ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For v2 and v1: the limit, the usage, and the part of it that the kernel can take back.
MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def cores() -> float:
    counts = [float(len(psutil.Process().cpu_affinity()))]
    for folder in _folders("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # Absent, or "max".
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                counts += [quota / period] * (quota > 0)
    return min(counts)


def memory() -> tuple[int, int]:
    """The bytes that are free, and the total, under the tightest limit."""
    machine = psutil.virtual_memory()
    readings = [(machine.available, machine.total)]
    for folder in _folders("memory"):
        for limit_file, usage_file, cache in MEMORY_FILES:
            with suppress(OSError, ValueError):
                if (limit := int((folder / limit_file).read_text())) < machine.total:
                    words = (folder / "memory.stat").read_text().split()
                    used = int((folder / usage_file).read_text())
                    readings.append((limit - used + int(words[words.index(cache) + 1]), limit))
    return min(readings)


def _folders(controller: str) -> Iterator[Path]:
    """Our group and all above it. A container may see its own group as the root."""
    lines = MEMBERSHIP.read_text().splitlines() if os.path.exists(MEMBERSHIP) else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            top = ROOT / controller if controllers else ROOT
            yield from (top / each for each in (group, *group.parents))
