"""The worker processes in which PyTorch runs, so that tune itself needs none and outlives any failure of it."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from rooftune.errors import RooftuneError
from rooftune.gemm.backend import Rejection
from rooftune.gemm.tuning.devices import Target
from rooftune.gemm.tuning.turns import turn_on
from rooftune.gemm.tuning.worker import Lost, Worker

MakeReferee = Callable[[Path, int], object]
"""From a library's folder and a GPU's number. Its object has these methods:

compile(case)                prepares a comparison, without using the GPU
compare_fusion(case)         gives a Baseline or a Rejection
compare_tables(case)         the same, for a `TableCase`
compare_operator(problem)    the same, for a problem of `gemm/problem/operators.py`
"""

OUT_OF_TIME = Rejection("the budget ran out")
_LEAST_SECONDS, _MOST_SECONDS = 10.0, 300.0  # for one call


class Referee:
    """Its calls run in the order in which they were made."""

    def __init__(self, make: MakeReferee, library: Path, target: Target, deadline: float) -> None:
        self._worker, self._deadline = Worker(make, library, target.ordinal), deadline
        self._gpu_id = target.gpu_id
        self._thread = ThreadPoolExecutor(1)
        self._cannot_start: Rejection | None = None

    def begin(self, method: str, subject: object) -> None:
        self._thread.submit(self._call, method, subject)

    def call(self, method: str, subject: object) -> Any:
        """The result, or a Rejection with the cause of any failure."""
        return self._thread.submit(self._call, method, subject).result()

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._worker.close()

    def _call(self, method: str, subject: object) -> Any:
        if self._cannot_start or time.monotonic() >= self._deadline:
            return self._cannot_start or OUT_OF_TIME
        try:
            self._worker.start()
        except (Lost, RooftuneError) as error:
            self._cannot_start = Rejection(str(error).rstrip("."))
            return self._cannot_start
        try:
            seconds = min(max(self._deadline - time.monotonic(), _LEAST_SECONDS), _MOST_SECONDS)
            with turn_on("" if method == "compile" else self._gpu_id):
                return self._worker.call(seconds, method, subject)
        except (Lost, RooftuneError) as error:
            self._worker.stop()  # Its CUDA context may be spoilt.
            return Rejection(str(error).strip().partition("\n")[0][:300].rstrip("."))
