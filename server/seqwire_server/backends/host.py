"""How much of the host's memory this process may still take."""

import os
import resource
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PROC = Path("/proc/self")

# For what no account counts: messages in flight, threads' stacks, and the libraries' own buffers.
RESERVE_BYTES = 512 << 20

_LIMIT_FILES = {"cgroup2": "memory.max", "cgroup": "memory.limit_in_bytes"}


def available_bytes() -> int:
    """The least that the machine, the container, `ulimit -v` and `ulimit -d` leave, less a reserve
    of at most a third."""
    used, room = _status(), _resident_room()
    for kind, name in (resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData"):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            room = min(room, limit - used.get(name, 0))
    return max(room - min(RESERVE_BYTES, room // 3), 1)


def refuse_beyond_the_container() -> None:
    """Past a container's limit the kernel kills the process. Past this one, an allocation fails."""
    if data_bytes := _status().get("VmData"):
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if (limit := data_bytes + _resident_room()) < soft or soft == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))


def _resident_room() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *_cgroup_limits()]) - _status().get("VmRSS", 0)


def _cgroup_limits() -> Iterator[int]:
    """Those of this process's group and of each above it, in either version of cgroups."""
    groups = {}
    for line in _lines(PROC / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines(PROC / "mountinfo"):
        mount, _, about = line.partition(" - ")
        (root, folder), kind = mount.split()[3:5], about.split()[0]
        if kind in groups:
            # A container may see its own group as the root, under the host's name or under none.
            own = groups[kind].relative_to(root) if groups[kind].is_relative_to(root) else Path()
            for level in (own, *own.parents):
                limits = _lines(Path(folder, level, _LIMIT_FILES[kind]))
                yield from (int(each) for each in limits if each.isdigit())


def _status() -> dict[str, int]:
    rows = (line.split() for line in _lines(PROC / "status") if line.endswith(" kB"))
    return {row[0].rstrip(":"): int(row[1]) << 10 for row in rows if row[1].isdigit()}


def _lines(path: Path) -> list[str]:
    """No lines if the file is absent, as /proc is on macOS."""
    try:
        return os.fsdecode(path.read_bytes()).splitlines()
    except OSError:
        return []
