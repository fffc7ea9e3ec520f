"""Repeat work until a leak would show. Prints Markdown, and fails if memory, threads or file handles grew."""

from __future__ import annotations

import argparse
import gc
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import psutil

import webnn

Work: TypeAlias = Callable[[int], None]  # It is given the number of the round.

DISPATCHES, CYCLES = 1_000_000, 10_000
_BATCH = 1000
_WARM_UP = 0.2
# Allocators move by a few pages. Over the cycles this allows 260 bytes each, and over the dispatches under 3.
_ALLOWED_MIB = 2


class Usage(NamedTuple):
    """Of this process and its children together."""

    mib: float
    threads: int
    handles: int
    processes: int

    @classmethod
    def now(cls) -> Usage:
        time.sleep(1)  # Threads that were told to end take a moment.
        processes = [psutil.Process(), *psutil.Process().children()]
        return cls(
            sum(process.memory_info().rss for process in processes) / 2**20,
            sum(process.num_threads() for process in processes),
            sum(process.num_handles() if sys.platform == "win32" else process.num_fds() for process in processes),
            len(processes),
        )


def dispatches(context: webnn.MLContext) -> Work:
    """Each round is a batch that counts from one tensor into the other, at a size that changes."""
    b, length = webnn.MLGraphBuilder(context), webnn.MLDynamicDimension("n", 1, 64)
    graph = b.build({"y": b.input("x", [length]) + 1})
    x, y = (context.create_tensor([length], readable=True, writable=True) for _ in range(2))

    def batch(number: int) -> None:
        context.write_tensor(x, np.zeros(number % 64 + 1))
        for _ in range(_BATCH // 2):
            context.dispatch(graph, {"x": x}, {"y": y})
            context.dispatch(graph, {"x": y}, {"y": x})
        np.testing.assert_equal(context.read_tensor_async(x).result(), _BATCH)

    return batch


def cycle(shared: webnn.MLContext | None, number: int, *, destroy: bool, isolated: bool = False) -> None:
    """Create, build and run; then destroy it all, or only drop it."""
    context = shared or webnn.create_context(device="cpu", isolated=isolated)
    b = webnn.MLGraphBuilder(context)
    graph = b.build({"y": b.relu(b.input("x", [4, 192]) @ np.full((192, 192), number % 7, np.float32))})
    x, y = context.create_tensor([4, 192], writable=True), context.create_tensor([4, 192], readable=True)
    context.write_tensor(x, np.ones((4, 192), np.float32))
    context.dispatch(graph, {"x": x}, {"y": y})
    np.testing.assert_equal(context.read_tensor(y), 192 * (number % 7))
    if destroy:
        for resource in (x, y, graph) if shared else (context,):
            resource.destroy()


def is_flat(name: str, work: Work, rounds: int) -> bool:
    warm, start = max(int(rounds * _WARM_UP), 1), time.perf_counter()
    for number in range(warm):
        work(number)
    gc.collect()
    before = Usage.now()
    for number in range(warm, rounds):
        work(number)
    gc.collect()
    after = Usage.now()
    flat = after.mib <= before.mib + _ALLOWED_MIB and all(a <= b for a, b in zip(after[1:], before[1:], strict=True))
    changes = " | ".join(f"{round(old, 1)} to {round(new, 1)}" for old, new in zip(before, after, strict=True))
    print(f"| {name} | {changes} | {time.perf_counter() - start:.0f} | {'flat' if flat else 'GREW'} |", flush=True)
    return flat


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="the share of the full counts to run")
    scale = parser.parse_args().scale
    batches, cycles = int(DISPATCHES * scale) // _BATCH, int(CYCLES * scale)
    print("| work | MiB resident | threads | file handles | processes | seconds | |\n" + "| --- " * 7 + "|")
    flat = []
    with webnn.create_context(device="cpu") as context:
        flat.append(is_flat(f"{batches * _BATCH:,} dispatches", dispatches(context), batches))
    endings = {"destroyed": True, "dropped": False}
    for ending, destroy in endings.items():
        flat.append(is_flat(f"{cycles:,} cycles, {ending}", partial(cycle, None, destroy=destroy), cycles))
    if sys.platform == "linux":
        with webnn.create_context(device="cpu", isolated=True) as context:
            flat.append(is_flat(f"isolated: {batches * _BATCH:,} dispatches", dispatches(context), batches))
            name = f"isolated: {cycles:,} cycles on one context, destroyed or dropped"
            flat.append(is_flat(name, lambda n: cycle(context, n, destroy=n % 2 == 0), cycles))
        name = f"isolated: {cycles // 200} cycles with a new process each, destroyed or dropped"
        flat.append(is_flat(name, lambda n: cycle(None, n, destroy=n % 2 == 0, isolated=True), cycles // 200))
    sys.exit(not all(flat))


if __name__ == "__main__":
    main()
