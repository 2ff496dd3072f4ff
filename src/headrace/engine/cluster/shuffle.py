"""Dask's peer-to-peer shuffle, carrying shards that are already cut and encoded.

Dask does the sending, the buffering on disk and the restart after a lost worker. Its own two payloads, pandas frames
and NumPy arrays, would have each shard copied and sorted several more times.
"""

import os
import struct
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dask.task_spec import Task, TaskRef
from distributed.shuffle._core import (
    P2PBarrierTask,
    ShuffleId,
    ShuffleRun,
    ShuffleSpec,
    barrier_key,
    p2p_barrier,
)
from distributed.shuffle._exceptions import DataUnavailable
from distributed.shuffle._limiter import ResourceLimiter
from distributed.shuffle._shuffle import shuffle_transfer, shuffle_unpack

Cargo = tuple[bytes, dict[int, bytes]]  # a shape, and a shard for each bucket that has rows
_HEADER = struct.Struct("<qqq")  # the part that sent it, its bucket, its length
_BUFFER_BYTES = (
    32 << 20
)  # waiting to be sent, and again to be written. Dask's own limit of 1 GB suits only large workers
_SHAPE = -1  # the first part also sends every bucket the shape, as if from this part


class _Run(ShuffleRun):  # type: ignore[misc]
    def __init__(self, worker_for: dict[int, str], **services: Any) -> None:
        super().__init__(**services)
        self.worker_for = worker_for

    def _get_assigned_worker(self, i: int) -> str:
        return self.worker_for[i]

    def _shard_partition(self, data: Cargo, partition_id: int) -> dict[str, tuple[int, Any]]:
        shape, shards = data
        labelled = [(partition_id, bucket, shard) for bucket, shard in shards.items()]
        labelled += [(_SHAPE, bucket, shape) for bucket in self.worker_for if partition_id == 0]
        by_worker: dict[str, list[bytes]] = {}
        for part, bucket, shard in labelled:
            by_worker.setdefault(self.worker_for[bucket], []).extend([_HEADER.pack(part, bucket, len(shard)), shard])
        return {worker: (partition_id, frames) for worker, frames in by_worker.items()}

    async def _receive(self, data: list[tuple[int, Any]]) -> None:
        self.raise_if_closed()
        by_bucket: dict[tuple[int, ...], list[bytes]] = {}
        for part, frames in data:
            if part not in self.received:  # a part that was run twice is taken once
                self.received.add(part)
                for header, shard in zip(frames[::2], frames[1::2], strict=True):
                    by_bucket.setdefault((_HEADER.unpack(header)[1],), []).extend([header, shard])
                    self.total_recvd += len(shard)
        try:
            await self._write_to_disk({bucket: b"".join(frames) for bucket, frames in by_bucket.items()})
        except Exception as failure:
            self._exception = failure
            raise

    def read(self, path: Path) -> tuple[list[tuple[int, bytes]], int]:
        shards = []
        with path.open("rb") as file:
            while header := file.read(_HEADER.size):
                part, _, length = _HEADER.unpack(header)
                shards.append((part, file.read(length)))
            return shards, file.tell()

    def deserialize(self, buffer: Any) -> Any:
        raise NotImplementedError  # only for a shuffle held in memory

    def _get_output_partition(self, partition_id: int, key: Any, **_: Any) -> list[bytes]:
        try:
            return [shard for _, shard in sorted(self._read_from_disk((partition_id,)), key=lambda found: found[0])]
        except DataUnavailable:
            raise RuntimeError(f"bucket {partition_id} of {self} is missing") from None


@dataclass(frozen=True)
class _Spec(ShuffleSpec):  # type: ignore[misc]
    buckets: int

    @property
    def output_partitions(self) -> Generator[int]:
        yield from range(self.buckets)

    def pick_worker(self, partition: int, workers: Sequence[str]) -> str:
        return workers[partition % len(workers)]

    def create_run_on_worker(self, run_id: int, span_id: str | None, worker_for: dict[int, str], plugin: Any) -> _Run:
        worker = plugin.worker
        return _Run(
            worker_for,
            id=self.id,
            run_id=run_id,
            span_id=span_id,
            local_address=worker.address,
            directory=os.path.join(worker.local_directory, f"shuffle-{self.id}-{run_id}"),
            executor=plugin._executor,
            rpc=worker.rpc,
            digest_metric=worker.digest_metric,
            scheduler=worker.scheduler,
            memory_limiter_disk=ResourceLimiter(_BUFFER_BYTES),
            memory_limiter_comms=ResourceLimiter(_BUFFER_BYTES),
            disk=True,
            loop=worker.loop,
        )


def _send(result: tuple[Any, dict[str, Cargo]], export: str, name: ShuffleId, part: int) -> int:
    return int(shuffle_transfer(result[1][export], name, part))


def shuffle_tasks(name: str, export: str, senders: Sequence[Any], buckets: int) -> list[Task]:
    """The tasks of one shuffle; the last is its barrier. Each sender gives a report, and its cargoes by export."""
    id = ShuffleId(name)
    sends = [Task((f"send-{name}", n), _send, TaskRef(key), export, id, n) for n, key in enumerate(senders)]
    spec = _Spec(id, True, buckets)
    return [*sends, P2PBarrierTask(barrier_key(id), p2p_barrier, id, *[task.ref() for task in sends], spec=spec)]


def received(name: str, bucket: int, barrier: int) -> list[bytes]:
    """A bucket's shape, then its shards in the order of their senders. The calling task may be moved to where it is."""
    shards: list[bytes] = shuffle_unpack(ShuffleId(name), bucket, barrier)
    return shards
