"""The main memory that this process may still use, within its container's or job's limit."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


class _CgroupLayout(NamedTuple):
    mount: str
    limit_file: str
    usage_file: str
    page_cache_keys: tuple[str, ...]


# By the controller that a line of `_MEMBERSHIP_FILE` names: none in version 2.
_LAYOUTS = {
    "": _CgroupLayout("", "memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": _CgroupLayout(
        "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
    ),
}


def get_available_memory() -> int:
    """Return the bytes available on the host or, if fewer, in any control group that contains this process."""
    available = [psutil.virtual_memory().available]
    memberships = _MEMBERSHIP_FILE.read_text().splitlines() if _MEMBERSHIP_FILE.exists() else []
    for membership in memberships:
        _, controller, group = membership.split(":", 2)
        if layout := _LAYOUTS.get(controller):
            group_path = Path(group.lstrip("/"))
            for ancestor in (group_path, *group_path.parents):
                with suppress(OSError, ValueError):  # the group is not mounted, or its limit is "max"
                    available.append(_read_available_memory(_CGROUP_ROOT / layout.mount / ancestor, layout))
    return min(available)


def _read_available_memory(directory: Path, layout: _CgroupLayout) -> int:
    limit, usage = (int((directory / name).read_text()) for name in (layout.limit_file, layout.usage_file))
    statistics = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
    return limit - usage + sum(int(statistics.get(key, 0)) for key in layout.page_cache_keys)
