"""Compares the tabulations of a trace with Inductor's code. They need no kernel of ours, so nothing is searched."""

from collections.abc import Callable, Sequence

from rooftune.gemm.backend import Baseline, Rejection
from rooftune.gemm.inputs.fusion_cases import ComparedTables, TableCase
from rooftune.gemm.runtime.verdicts import Timed, gains


class TableTuning:
    def __init__(self, families: Sequence[Sequence[TableCase]]) -> None:
        """A family has the cases of one key: one size, or the sizes that stand for a range."""
        self.cases = [case for family in families for case in family]
        self.verdicts: dict[str, list[Timed]] = {}
        self._families = families
        self._outcomes: dict[tuple[str, int], Baseline | Rejection] = {}

    @property
    def pending(self) -> list[TableCase]:
        return [case for case in self.cases if case.tabulation.key not in self.verdicts]

    def compare(self, judge: Callable[[TableCase], Baseline | Rejection]) -> None:
        """A range counts only once all of its sizes are compared."""
        for family in self._families:
            if (key := family[0].tabulation.key) in self.verdicts:
                continue
            sizes = []
            for case in family:
                outcome = self._outcomes[case.identity] = judge(case)
                sizes += [Timed(case.elements, case.calls, outcome)] if isinstance(outcome, Baseline) else []
            if len(sizes) == len(family):
                self.verdicts[key] = sizes

    def compared(self, failure: Rejection) -> list[ComparedTables]:
        """`failure` is the outcome of a case that was not reached."""
        found = []
        for case in self.cases:
            sizes = self.verdicts.get(case.tabulation.key, [])
            known = (each.baseline for each in sizes if each.elements == case.elements)
            outcome = next(known, None) or self._outcomes.get(case.identity, failure)
            found.append(ComparedTables(case.functions, case.elements, case.calls, outcome, gains(sizes)))
        return found
