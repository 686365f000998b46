"""How much memory this process can still get, so that a job that cannot fit is refused at once."""

import sys
from contextlib import suppress
from pathlib import Path


def available() -> int:
    """The least of what the machine, a container or job's limit and `ulimit -v` have left.

    A limit that the system does not show is taken to be absent.
    """
    import psutil

    left = [sys.maxsize]
    with suppress(OSError):
        left.append(psutil.virtual_memory().available)
    if psutil.LINUX:
        with suppress(OSError, psutil.Error):
            process = psutil.Process()
            used, address_space = process.memory_info(), process.rlimit(psutil.RLIMIT_AS)[0]
            if address_space != psutil.RLIM_INFINITY:
                left.append(address_space - used.vms)
            left += [limit - used.rss for limit in _cgroup_limits()]
    return max(min(left), 0)


def _cgroup_limits() -> list[int]:
    files = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            own = Path("/sys/fs/cgroup", controllers, group.lstrip("/"))
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            files += [folder / name for folder in (own, *own.parents)]
    limits = (file.read_text().strip() for file in files if file.exists())
    return [int(limit) for limit in limits if limit.isdigit()]


def require(what: str, needed: float, fix: str, left: int | None = None) -> None:
    if left is None and needed < 2**24:  # not worth a look
        return
    left = available() if left is None else left
    if needed > left:
        raise ValueError(
            f"{what} would need about {needed / 1e9:,.2f} GB, "
            f"and {left / 1e9:,.2f} GB is free; {fix}"
        )
