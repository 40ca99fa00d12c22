"""The limits that a container or a batch system such as Slurm sets, through Linux's control groups (v1 and v2)."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PROCESS = Path("/proc/self")


def folders(controller: str) -> Iterator[Path]:
    """Those of this process's group and of each group above it, whose limits bind too."""
    with suppress(OSError):  # not Linux
        memberships = [line.split(":", 2) for line in (_PROCESS / "cgroup").read_text(errors="replace").splitlines()]
        groups = {name: Path(group) for _, names, group in memberships for name in names.split(",")}
        for line in (_PROCESS / "mountinfo").read_text(errors="replace").splitlines():
            _, _, _, root, mount, *_, kind, _, options = line.split(" ")
            name = "" if kind == "cgroup2" else controller
            if name in groups and (not name or (kind == "cgroup" and name in options.split(","))):
                # A container mounts its own group as the top.
                own = groups[name].relative_to(root) if groups[name].is_relative_to(root) else Path()
                yield from (Path(mount, group) for group in (own, *own.parents))


def free_memory() -> Iterator[int]:
    """The bytes left under each memory limit. Cached files count as free, since the system drops them when pressed."""
    for folder in folders("memory"):
        for limit in "memory.max", "memory.high", "memory.limit_in_bytes":
            with suppress(OSError, ValueError):  # the other version's file, or no limit
                used = re.findall(r"^(?:anon|total_rss) (\d+)", (folder / "memory.stat").read_text(), re.MULTILINE)
                yield int((folder / limit).read_text()) - sum(map(int, used))


def cpu_quotas() -> Iterator[int]:
    """The cores' worth of time that each quota grants, rounded up."""
    for folder in folders("cpu"):
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with suppress(OSError, ValueError):  # the other version's files, or no quota
                quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                if quota > 0:
                    yield -(-quota // period)
