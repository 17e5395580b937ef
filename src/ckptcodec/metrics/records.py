"""What a profile reports. docs/metrics.md says how each figure is measured."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

from ckptcodec.errors import InvalidArgumentError


@dataclass(frozen=True)
class OperationContext:
    #: In bytes: of what was read from storage, or of each tensor that was written.
    input_sizes: list[int] = field(default_factory=list)
    #: Of the array that was read, or of the files that were written.
    output_size: int = 0
    #: None if the block cache was not consulted.
    cache_hit_rate: float | None = None
    metadata: dict[str, Any] = field(default_factory=dict)

    def with_metadata(self, key: str, value: Any) -> Self:
        """A copy with one more item of metadata."""
        return replace(self, metadata={**self.metadata, key: value})


@dataclass(frozen=True)
class Operation:
    kind: str
    #: In seconds; the start is counted from the profile's.
    start: float
    duration: float
    thread: int
    #: The name of the exception, if it failed.
    error: str | None
    context: OperationContext


@dataclass(frozen=True)
class OperationStats:
    count: int
    errors: int
    bytes: int
    #: Bytes for each second spent in these operations; those on threads each count their own.
    bandwidth: float | None
    p50: float
    p95: float
    p99: float


@dataclass(frozen=True)
class PipelinePerformanceMetrics:
    """In bytes, seconds, watts and shares of 1. What could not be measured is None."""

    throughput: float | None = None
    latency: float | None = None
    peak_memory_usage: int | None = None
    avg_memory_usage: int | None = None
    cpu_utilization: float | None = None
    gpu_utilization: float | None = None
    io_wait_time: float | None = None
    cache_hit_ratio: float | None = None
    data_size: int = 0
    error_rate: float | None = None
    power_consumption: float | None = None

    def to_json(self) -> str:
        return json.dumps(asdict(self), allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Keys that a later release has added are passed over."""
        try:
            found = json.loads(text)
            values = {f.name: found[f.name] for f in fields(cls) if f.name in found.keys()}  # noqa: SIM118
        except (ValueError, AttributeError) as error:
            raise InvalidArgumentError(f"these are not metrics in JSON: {error}") from None
        if not all(value is None or type(value) in (int, float) for value in values.values()):
            raise InvalidArgumentError("a metric must be a number or null")
        return cls(**values)
