"""Beam's FnApiRunner, for a graph that runs in this process.

Beam sets a stage up on every worker, with or without input. Most of a job's stages have one element, so its start-up
would grow with the cores. A Beam that no longer calls these hooks runs the graph all the same.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner, ParallelBundleManager


class InProcessRunner(FnApiRunner):
    def _get_bundle_manager(self, *args: Any, **kwargs: Any) -> Any:
        manager = super()._get_bundle_manager(*args, **kwargs)
        if type(manager) is ParallelBundleManager:
            manager.__class__ = _BusyWorkersOnly
        return manager


class _BusyWorkersOnly(ParallelBundleManager):
    def process_bundle(self, inputs: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        workers = self.bundle_context_manager.num_workers
        dealt: dict[str, Any] = {name: _Dealt(buffer.partition(workers)) for name, buffer in inputs.items()}
        busy = [number for each in dealt.values() for number, part in enumerate(each.parts, 1) if any(part)]
        self._num_workers = max(busy, default=1)
        return super().process_bundle(dealt, *args, **kwargs)


@dataclass(frozen=True)
class _Dealt:
    """A stage's input: encoded elements for each worker."""

    parts: list[list[bytes]]

    def partition(self, workers: int) -> list[list[bytes]]:
        assert not any(map(any, self.parts[workers:])), "a worker that has input was left out"
        return self.parts[:workers]
