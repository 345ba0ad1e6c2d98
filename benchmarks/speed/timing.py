"""Time pieces of work in turn, and measure their peak memory. It needs Linux."""

import ctypes
import gc
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

# The rows of the printed table.
Results = Iterator[dict[str, str]]

_PROCESS = Path("/proc/self")
# Work is repeated for this long, or this often.
_SECONDS = 6
_MAX_ROUNDS = 200
# The command line may set the processor's time instead.
clock = time.perf_counter


class Cost(NamedTuple):
    """The median time, the most that resident memory rose, and what the work returned."""

    seconds: float
    megabytes: float
    result: Any


def measure(*works: Callable[[], Any], rounds: int = 1) -> list[Cost]:
    """Run the works in turn, at least `rounds` times, so that a busy machine slows all alike."""
    firsts = [_run_cold(work) for work in works]
    times: list[list[float]] = [[] for _ in works]
    # Work that takes many seconds is not repeated: it has no warm-up to speak of.
    quick = [i for i, first in enumerate(firsts) if rounds > 1 or first.seconds < 2 * _SECONDS]
    start = clock()
    for done in range(_MAX_ROUNDS):
        if done >= max(rounds, 3) and clock() - start > _SECONDS:
            break
        for index in quick:
            began = clock()
            works[index]()
            times[index].append(clock() - began)
    return [
        first._replace(seconds=float(np.median(each or [first.seconds])))
        for first, each in zip(firsts, times, strict=True)
    ]


def cpu_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    """The processor's time for one call."""
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def speedup_row(work: str, ours: Cost, peers: dict[str, Cost], note: str = "") -> dict[str, str]:
    """A row that says how many times faster ours is than the fastest peer."""
    name = min(peers, key=lambda peer: peers[peer].seconds)
    ratio = f"{peers[name].seconds / ours.seconds:.1f}× faster"
    return ratio_row(work, ours, name, peers[name], note) | {"Ratio": ratio}


def ratio_row(work: str, ours: Cost, name: str, theirs: Cost, note: str = "") -> dict[str, str]:
    """A row that gives our time as a multiple of other work's."""
    return {
        "Work": work,
        "Time": _duration(ours.seconds),
        "Beside": f"{name}: {_duration(theirs.seconds)}",
        "Ratio": f"{ours.seconds / theirs.seconds:.2f}× its time",
        "Peak MB, ours / its": f"{ours.megabytes:,.0f} / {theirs.megabytes:,.0f}",
        "Note": note,
    }


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def _run_cold(work: Callable[[], Any]) -> Cost:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Or freed pages would be reused unseen.
    (_PROCESS / "clear_refs").write_text("5")  # Resets the peak.
    before = _megabytes("VmRSS")
    began = clock()
    result = work()
    return Cost(clock() - began, _megabytes("VmHWM") - before, result)


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", (_PROCESS / "status").read_text())[0]) * 1024 / 1e6
