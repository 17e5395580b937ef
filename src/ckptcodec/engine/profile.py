"""``with profile() as p``: a bounded record of the operations inside, and their totals."""

from __future__ import annotations

import json
import math
import os
import random
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Self

from ckptcodec.core.parallel import usable_cores
from ckptcodec.engine import guard
from ckptcodec.engine.guard import Overwrite
from ckptcodec.errors import InvalidArgumentError
from ckptcodec.metrics import hooks
from ckptcodec.metrics.gauges import Gauges
from ckptcodec.metrics.records import (
    Operation,
    OperationContext,
    OperationStats,
    PipelinePerformanceMetrics,
)
from ckptcodec.storage.paths import AnyPath, resolve

_MAX_DURATIONS = 10_000
_MAX_FINISHING = 1000


class _Totals:
    def __init__(self) -> None:
        self.count = self.errors = self.bytes = 0
        self.seconds = 0.0
        self._durations: list[float] = []  # all of them, and later a fair sample
        self._chance = random.Random(0)

    def add(self, operation: Operation, size: int) -> None:
        self.count += 1
        self.errors += operation.error is not None
        self.bytes += size
        self.seconds += operation.duration
        if self.count <= _MAX_DURATIONS:
            self._durations.append(operation.duration)
        elif (place := self._chance.randrange(self.count)) < _MAX_DURATIONS:
            self._durations[place] = operation.duration

    def stats(self) -> OperationStats:
        ordered = sorted(self._durations)
        ranks = (math.ceil(percent * len(ordered) / 100) for percent in (50, 95, 99))
        bandwidth = self.bytes / self.seconds if self.seconds else None
        p50, p95, p99 = (ordered[rank - 1] for rank in ranks)
        return OperationStats(self.count, self.errors, self.bytes, bandwidth, p50, p95, p99)


class Profile:
    """What ``profile`` gives. It can be read while it runs, and from any thread."""

    def __init__(self, max_operations: int) -> None:
        self._operations: deque[Operation] = deque(maxlen=max_operations)
        self._finishing: deque[hooks.Span | Operation] = deque()
        self._totals: defaultdict[str, _Totals] = defaultdict(_Totals)
        self._lock = threading.Lock()
        self._data_size = self._hits = self._lookups = 0
        self._io_wait = 0.0
        self._is_running = True
        self._gauges = Gauges()

    @property
    def operations(self) -> list[Operation]:
        """The latest ones, in the order in which they ended."""
        self._catch_up()
        with self._lock:
            return list(self._operations)

    @property
    def summary(self) -> dict[str, OperationStats]:
        """For each kind, of all the operations and not only the latest."""
        self._catch_up()
        with self._lock:
            return {kind: totals.stats() for kind, totals in self._totals.items()}

    @property
    def metrics(self) -> PipelinePerformanceMetrics:
        gauges, (seconds, busy) = self._gauges, self._gauges.elapsed()
        self._catch_up()
        with self._lock:
            totals = list(self._totals.values())
        count, memory = sum(each.count for each in totals), gauges.memory.value
        return PipelinePerformanceMetrics(
            throughput=_ratio(self._data_size, seconds),
            latency=_ratio(sum(each.seconds for each in totals), count),
            peak_memory_usage=None if memory is None else int(gauges.memory.peak),
            avg_memory_usage=None if memory is None else int(memory),
            cpu_utilization=min(1.0, busy / seconds / usable_cores()) if seconds else None,
            gpu_utilization=gauges.gpu.value,
            io_wait_time=self._io_wait,
            cache_hit_ratio=_ratio(self._hits, self._lookups),
            data_size=self._data_size,
            error_rate=_ratio(sum(each.errors for each in totals), count),
            power_consumption=_ratio(gauges.energy.joules, seconds),
        )

    @contextmanager
    def operation(self, kind: str, context: OperationContext | None = None) -> Iterator[None]:
        """Record the ``with`` block as an operation of your own."""
        context, error, start = context or OperationContext(), None, time.perf_counter()
        try:
            yield
        except BaseException as failure:
            error = type(failure).__name__
            raise
        finally:
            times = start - self._gauges.started_at, time.perf_counter() - start
            self._finished(Operation(kind, *times, threading.get_ident(), error, context))

    def write_trace(self, path: AnyPath, *, overwrite: Overwrite = None) -> None:
        """Write the operations as Chrome trace JSON, which Perfetto opens.

        An earlier trace is replaced, but any other file only with ``overwrite=True``.
        """
        numbers: dict[int, int] = {}  # Perfetto wants small ones
        events = [
            {
                "name": " ".join(
                    filter(None, (op.kind, str(op.context.metadata.get("tensor", ""))))
                ),
                "cat": op.kind,
                "ph": "X",
                "ts": op.start * 1e6,
                "dur": op.duration * 1e6,
                "pid": os.getpid(),
                "tid": numbers.setdefault(op.thread, len(numbers) + 1),
                "args": vars(op.context) | {"error": op.error},
            }
            for op in self.operations
        ]
        document = {"traceEvents": events, "otherData": asdict(self.metrics)}
        # The round trip spells a NaN in the caller's metadata as text, to keep the JSON strict.
        text = json.dumps(json.loads(json.dumps(document, default=str), parse_constant=str))
        guard.TRACE.write(resolve(path), text.encode(), overwrite)

    def __enter__(self) -> Self:
        """Internal: ``profile`` starts it."""
        self._token = hooks.listeners.set((*hooks.listeners.get(), self._finished))
        return self

    def __exit__(self, *exception: object) -> None:
        hooks.listeners.reset(self._token)
        self._is_running = False
        self._gauges.stop()

    def _finished(self, span: hooks.Span | Operation) -> None:
        """The sums wait until they are asked for, so as not to slow down what is measured."""
        if self._is_running:
            self._finishing.append(span)
            if len(self._finishing) > _MAX_FINISHING:
                self._catch_up()

    def _catch_up(self) -> None:
        with self._lock:
            while self._finishing:
                done = self._finishing.popleft()
                if isinstance(done, Operation):
                    size = done.context.output_size or sum(done.context.input_sizes)
                else:
                    done, size = self._summed(done)
                self._operations.append(done)
                self._totals[done.kind].add(done, size)

    def _summed(self, span: hooks.Span) -> tuple[Operation, int]:
        moved, tensors = sum(span.moved), 0 if span.error else sum(span.tensor_sizes)
        self._data_size += tensors
        self._io_wait += sum(span.waits)
        self._hits += sum(span.lookups)
        self._lookups += len(span.lookups)
        sizes = (span.tensor_sizes, moved) if span.kind == "write" else ([moved], tensors)
        rate = _ratio(sum(span.lookups), len(span.lookups))
        context = OperationContext(*sizes, rate, span.metadata)
        start = span.start - self._gauges.started_at
        done = Operation(span.kind, start, span.duration, span.thread, span.error, context)
        return done, moved if span.kind == "open" else tensors


@contextmanager
def profile(max_operations: int = 10_000) -> Iterator[Profile]:
    """Measure what this thread does inside the block, and what our threads do for it."""
    if max_operations < 0:
        raise InvalidArgumentError(f"max_operations must be 0 or more, not {max_operations}")
    with Profile(max_operations) as running:
        yield running


def _ratio(part: float | None, whole: float) -> float | None:
    return part / whole if whole and part is not None else None
