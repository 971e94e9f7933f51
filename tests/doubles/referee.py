"""Stands in for PyTorch in `tune`. Workers import it afresh, so it is steered by the environment.

REFEREE holds JSON:
  speedup  of our side (2), or {n: speedup}, or crash, or absent
  tables   the same for stored tables, by their readers' elements. 0 stands for a wrong result.
  log      a file that gets a line for each comparison
"""

import json
import os
from pathlib import Path

from rooftune.errors import RooftuneError
from rooftune.gemm.backend import Baseline, Rejection


def setting(name, default=None):
    return json.loads(os.environ.get("REFEREE", "{}")).get(name, default)


class Referee:
    def __init__(self, library, ordinal):
        if setting("speedup") == "absent":
            raise RooftuneError("this Python has no PyTorch.")
        self.library = library

    def compile(self, case):
        pass

    def compare_fusion(self, case):
        assert (self.library / "fused/library.json").exists()
        return self.compare_operator(case.fusion.problem)

    def compare_tables(self, case):
        speedup = setting("tables", 2)
        speedup = speedup.get(str(case.elements), 2) if isinstance(speedup, dict) else speedup
        if speedup == "crash":
            os.abort()
        return Baseline.of("toyTorch", case.elements * speedup, case.elements) if speedup else Rejection("it is wrong")

    def compare_operator(self, problem):
        assert (self.library / "library.json").exists()
        speedup = setting("speedup", 2)
        if speedup == "crash":
            os.abort()
        if path := setting("log"):
            with Path(path).open("a") as file:
                print(problem.label, file=file)
        speedup = speedup.get(str(problem.n), 2) if isinstance(speedup, dict) else speedup
        return Baseline.of("toyTorch", problem.n * speedup, problem.n)
