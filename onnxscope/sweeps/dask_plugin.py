"""Delivery on Dask, whose scheduler gives a plugin to each worker once, restarted ones too."""

from typing import Any

from distributed import WorkerPlugin

from onnxscope.sweeps import delivery


class Delivery(WorkerPlugin):  # type: ignore[misc]
    def __init__(self, key: str, packed: bytes) -> None:
        self.key, self.packed = key, packed

    def setup(self, worker: Any) -> None:
        delivery.delivered[self.key] = self.packed

    def teardown(self, worker: Any) -> None:
        delivery.forget(self.key)
