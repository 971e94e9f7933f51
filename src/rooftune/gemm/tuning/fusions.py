"""Tunes the fusions of a trace, after its plain GEMMs, and compares each, and each tabulation, with Inductor's code.

They get a library of their own, in a subfolder. So whatever goes wrong here, the plain library is whole.
"""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import msgspec

from rooftune.errors import RooftuneError
from rooftune.gemm.backend import Baseline, Generator, Rejection
from rooftune.gemm.inputs.fusion_cases import VARIES, Candidate, Case, Compared, ComparedTables, TableCase
from rooftune.gemm.inputs.groups import Group, TuningInput
from rooftune.gemm.problem.definition import Problem
from rooftune.gemm.runtime import verdicts
from rooftune.gemm.runtime.verdicts import Measured, Verdict, Verdicts
from rooftune.gemm.tuning.devices import Target
from rooftune.gemm.tuning.plan import TuningPlan, make_plan
from rooftune.gemm.tuning.pools import cores
from rooftune.gemm.tuning.referees import OUT_OF_TIME, MakeReferee, Referee
from rooftune.gemm.tuning.search import Observer
from rooftune.gemm.tuning.tables import TableTuning
from rooftune.gemm.tuning.tune import Options, tune

CANDIDATES = 8  # Each epilogue has kernels of its own to compile.
_WHOLE_SECONDS, _LEAST_SECONDS = 110.0, 50.0  # without a budget: for the whole command, and at least for the fusions
_PLAIN_SHARE, _PLAIN_SHARE_BESIDE_TABLES = 0.35, 0.7
_SEARCH_SHARE = 0.5
_COMPILED_AHEAD = 4  # regions for each referee, while the kernels are tuned
_MOST_REFEREES, _CORES_PER_REFEREE = 4, 4


@dataclass
class FusionTuning:
    candidates: Sequence[Candidate]
    tables: TableTuning
    generator: Generator
    target: Target
    folder: Path
    make_referee: MakeReferee
    obstacle: str = ""  # why nothing can be compared, if that is known beforehand
    _outcomes: dict[tuple[str, Problem], Baseline | Rejection] = field(default_factory=dict)
    _fusions: dict[str, Verdict] = field(default_factory=dict)

    def plain_options(self, options: Options) -> Options:
        """The plain GEMMs come first, and get a share of the budget. Without one, their time counts from now."""
        kinds = (case.fusion.problem.type for each in self.candidates for case in each.cases)
        has_kernels = not all(isinstance(self.generator.fallback(kind), Rejection) for kind in kinds)
        if self.obstacle or not (has_kernels or self.tables.cases):
            return options
        share = _PLAIN_SHARE if has_kernels else _PLAIN_SHARE_BESIDE_TABLES
        if options.budget is None:
            return replace(options, budget=share * _WHOLE_SECONDS, started=None) if has_kernels else options
        return replace(options, budget=share * options.budget)

    def run(
        self, options: Options, progress: Callable[[TuningPlan], Observer]
    ) -> tuple[list[Compared], list[ComparedTables]]:
        """No error leaves it: the outcomes say what went wrong."""
        if not (self.candidates or self.tables.cases):
            # The fusions of an earlier library were compared with other plain kernels than the new ones.
            with suppress(RooftuneError):
                verdicts.remove_verdicts(self.folder)
            return [], []
        failure = OUT_OF_TIME
        try:
            self._run(options, progress)
        except Exception as error:
            cause = str(error) if isinstance(error, RooftuneError) else f"{type(error).__name__}: {error}"
            failure = Rejection(cause.rstrip("."))
        fusions = [self._compared(case, each, failure) for each in self.candidates for case in each.cases]
        return fusions, self.tables.compared(failure)

    def _run(self, options: Options, progress: Callable[[TuningPlan], Observer]) -> None:
        now = time.monotonic()
        spent = now - (options.started or now)
        seconds = max(_WHOLE_SECONDS - spent, _LEAST_SECONDS) if options.budget is None else options.budget - spent
        earlier = None if options.overwrite else self._earlier()
        if earlier is None:
            verdicts.remove_verdicts(self.folder)
        else:
            self._fusions, self.tables.verdicts = earlier.fusions, earlier.tables
        candidates = [each for each in self.candidates if sum(map(self._has_kernel, each.cases)) == len(each.cases)]
        cases = [case for each in candidates for case in each.cases]
        if not (cases or self.tables.cases) or seconds <= 0:
            return
        if self.obstacle:
            raise RooftuneError(self.obstacle)
        with ExitStack() as stack:
            count = max(min(cores() // _CORES_PER_REFEREE, _MOST_REFEREES), 1)
            make = partial(Referee, self.make_referee, self.folder, self.target, now + seconds)
            referees = [stack.enter_context(closing(make())) for _ in range(count)]
            # Tables come first, since they gain most for the time that they take.
            asked: list[TableCase | Case] = [*self.tables.pending, *cases]
            assigned = {case.identity: referees[index % count] for index, case in enumerate(asked)}
            # Only the first few, since a comparison has to wait for all that its referee was asked before.
            unknown = [case for case in asked if isinstance(case, TableCase) or not _recalled(self._fusions, case)]
            for each in unknown[: _COMPILED_AHEAD * count]:
                assigned[each.identity].begin("compile", each)
            search = replace(
                options, budget=_SEARCH_SHARE * seconds, started=now, overwrite=earlier is None, make_referee=None
            )
            winners = self._search(cases, search, progress) if cases else {}
            self.tables.compare(lambda case: _judged(assigned[case.identity], "compare_tables", case))
            self._save()
            for candidate in candidates:
                for case in candidate.cases:
                    winner, referee = winners.get(case.fusion.problem, OUT_OF_TIME), assigned[case.identity]
                    self._outcomes[case.identity] = self._compare(case, winner, referee)
                self._add(candidate, winners)

    @cached_property
    def _request(self) -> str:
        asked: list[object] = [case.identity for each in self.candidates for case in each.cases]
        asked += [case.identity for case in self.tables.cases]
        return hashlib.sha256(msgspec.json.encode((self.target.device.model, asked))).hexdigest()[:16]

    def _earlier(self) -> Verdicts | None:
        """What a run with the same request has measured."""
        try:
            found = verdicts.read_verdicts(self.folder)
        except RooftuneError:
            return None
        return found if found and found.request == self._request else None

    def _has_kernel(self, case: Case) -> bool:
        problem = case.fusion.problem
        if isinstance(fallback := self.generator.fallback(problem.type), Rejection):
            self._outcomes[case.identity] = Rejection(fallback.reason.rstrip("."))
        elif not any(self.generator.serves(each, problem) for each in (fallback, *self.generator.candidates(problem))):
            self._outcomes[case.identity] = Rejection("no fused kernel takes its sizes and alignment")
        return case.identity not in self._outcomes

    def _search(
        self, cases: Sequence[Case], options: Options, progress: Callable[[TuningPlan], Observer]
    ) -> dict[Problem, str | Rejection]:
        """The name of each problem's best solution."""
        problems = dict.fromkeys(case.fusion.problem for case in cases)
        request = TuningInput([Group(problem.type.name, problem.type, [problem]) for problem in problems])
        plan = make_plan(request, self.generator, self.target.device)
        results = tune(plan, self.target, self.folder / verdicts.FOLDER, options, progress(plan))
        winners: dict[Problem, str | Rejection] = {}
        for task in plan.tasks:
            if winner := results.winner(task):
                winners[task.problem] = winner.solution.name
            elif task in results.trials or not results.out_of_time:
                winners[task.problem] = Rejection(results.skipped.get(task, "no kernel passed").rstrip("."))
        return winners

    def _compare(self, case: Case, winner: str | Rejection, referee: Referee) -> Baseline | Rejection:
        if isinstance(winner, Rejection):
            return winner
        if (known := _recalled(self._fusions, case)) and known.solution == winner:
            return known.baseline
        return _judged(referee, "compare_fusion", case)

    def _add(self, candidate: Candidate, winners: dict[Problem, str | Rejection]) -> None:
        """A range counts only once all of its sizes are compared."""
        fusion, is_range = candidate.cases[0].fusion, VARIES in candidate.fixed
        own = {(case.fusion.sizes, is_range) for case in candidate.cases}
        sizes = [
            Measured(*case.fusion.sizes, case.calls, str(winners[case.fusion.problem]), outcome, is_range)
            for case in candidate.cases
            if isinstance(outcome := self._outcomes[case.identity], Baseline)
        ]
        known = self._fusions.pop(fusion.key, None)
        others = [each for each in known.sizes if (each.sizes, each.is_of_range) not in own] if known else []
        if kept := others + sizes * (len(sizes) == len(own)):
            self._fusions[fusion.key] = Verdict(fusion.problem.type, kept)
        self._save()

    def _save(self) -> None:
        verdicts.write_verdicts(self.folder, Verdicts.of(self._request, self._fusions, self.tables.verdicts))

    def _compared(self, case: Case, candidate: Candidate, failure: Rejection) -> Compared:
        fusion, verdict = case.fusion, self._fusions.get(case.fusion.key)
        # Within a range, a size that loses is served along with those that win.
        is_served = bool(verdict and verdict.serves(candidate.fixed, VARIES.__eq__))
        known = _recalled(self._fusions, case)
        outcome = known.baseline if known else self._outcomes.get(case.identity, failure)
        return Compared(fusion, case.calls, outcome, is_served)


def _judged(referee: Referee, method: str, case: Case | TableCase) -> Baseline | Rejection:
    outcome: Baseline | Rejection = referee.call("compile", case) or referee.call(method, case)
    return outcome


def _recalled(fusions: dict[str, Verdict], case: Case) -> Measured | None:
    verdict = fusions.get(case.fusion.key)
    return next((each for each in verdict.sizes if each.sizes == case.fusion.sizes), None) if verdict else None
