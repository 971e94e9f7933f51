"""Traces stock models, eager and compiled, and checks the steps, the attribution and the cost of recording.

    python benchmarks/stock_models.py FOLDER [--models decoder encoder ...] [--modes eager] [--ways trace]

It needs 80 GB of GPU memory, PyTorch, transformers and timm. The models have random weights: nothing is downloaded.
Programs load and compile together, and are then timed in turn. FOLDER keeps their runs; `--report` reads it again.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from turns import own_turn

from rooftune.analysis.program import Program
from rooftune.analysis.timeline.load import load
from rooftune.analysis.timeline.model import NONE
from rooftune.formats import read

PROGRAM = Path(__file__).with_name("stock_model.py")
MODELS = ["decoder", "encoder", "vision", "convolutional", "experts", "generate"]
MODES = ["eager", "compiled"]
WAYS = {"trace": [], "no-operators": ["--no-operators"], "untraced": None}
MOST_ERROR, LEAST_SHARE = 0.03, 0.95


def start(folder, model, mode, way):
    name = folder / f"{model}-{mode}-{way}"
    tracer = [] if WAYS[way] is None else [sys.executable, "-m", "rooftune", "trace", "-o", name, *WAYS[way], "--"]
    command = [*tracer, sys.executable, PROGRAM.name, model, mode, f"{name}.json"]
    with Path(f"{name}.log").open("w") as log:
        return name, subprocess.Popen(command, cwd=PROGRAM.parent, stdin=subprocess.PIPE, stdout=log, stderr=log)


def record(folder, cases, ways, patience):
    """A program makes its result file when it is ready, and fills it after a line on its input has let it run."""
    started, deadline = [], time.monotonic() + patience
    programs = [(model, mode, way) for model, mode in cases for way in ways]
    cached = [each for each in programs if each[1] == "compiled" and each[2] != ways[-1]]
    for wave in ([each for each in programs if each not in cached], cached):  # So all ways run the same kernels.
        started += [start(folder, *each) for each in wave]
        for name, process in started:
            while process.poll() is None and not Path(f"{name}.json").exists() and time.monotonic() < deadline:
                time.sleep(0.1)
    ready = [(Path(f"{name}.json"), process) for name, process in started if Path(f"{name}.json").exists()]
    for process in {process for _, process in started} - {process for _, process in ready}:
        process.terminate()
        process.wait()
    with own_turn():
        for result, process in sorted(ready, key=lambda each: each[0]):
            process.stdin.write(b"\n")
            process.stdin.flush()
            while process.poll() is None and not result.stat().st_size:
                time.sleep(0.02)
    for _, process in started:
        process.stdin.close()  # Only now do they end, so that saving a run disturbs no other's clock.
    for _, process in started:
        process.wait()


def own_step_ns(name):
    path = Path(f"{name}.json")
    return json.loads(path.read_text() or "{}").get("step_ns", np.nan) if path.exists() else np.nan


def _named(program, owners, prefix):
    is_such = [program.timeline.names[name].startswith(prefix) for name in owners.scopes.name]
    return np.array([*is_such, False])[owners.innermost]


def measured(run):
    """The mean steady step of the commonest kind, and the shares of its GPU time that have an operator and a module.

    The optimizer and the choice of the next token are not the model's own work, and need no module.
    """
    program = Program(load(read(run)))
    attribution = program.attributions[0]
    steady, work = attribution.process.steady(), attribution.process.work
    if not steady:
        return np.nan, np.nan, np.nan
    kinds = [step.kind for step in steady]
    steps = [step for step in steady if step.kind == max(set(kinds), key=kinds.count)]
    rows = np.concatenate([np.arange(len(work))[step.rows] for step in steps])
    times = (work.column("end") - work.column("start"))[rows]
    updates = _named(program, attribution.ranges, "Optimizer.")
    is_own = ~(updates | _named(program, attribution.lines, "transformers/generation/"))[rows]
    has_operator, has_module = (each.innermost[rows] != NONE for each in (attribution.operators, attribution.modules))
    shares = times[has_operator].sum() / times.sum(), times[is_own & has_module].sum() / times[is_own].sum()
    return np.mean([step.wall_ns for step in steps]), *shares


def report(folder, cases):
    print("model          mode      own clock  steady step  operator  module  / no operators  / untraced")
    has_passed = True
    for model, mode in cases:
        own, without, untraced = (own_step_ns(folder / f"{model}-{mode}-{way}") for way in WAYS)
        step, operators, modules = [np.nan] * 3 if np.isnan(own) else measured(folder / f"{model}-{mode}-trace")
        passes = abs(step / own - 1) <= MOST_ERROR and min(operators, modules) >= LEAST_SHARE
        has_passed &= passes
        print(
            f"{model:14} {mode:8} {own / 1e6:7.2f} ms {step / own - 1:+12.1%} {operators:9.1%} {modules:7.1%} "
            f"{own / without:15.3f} {own / untraced:11.3f}{'' if passes else '  FAILS'}"
        )
    return has_passed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    for name, choices in (("models", MODELS), ("modes", MODES), ("ways", list(WAYS))):
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=choices)
    parser.add_argument("--patience", type=float, default=600, help="seconds to wait for loading and compiling")
    parser.add_argument("--report", action="store_true", help="record nothing")
    options = parser.parse_args()
    folder, cases = options.folder.absolute(), [(model, mode) for model in options.models for mode in options.modes]
    if not options.report:
        folder.mkdir(parents=True)
        record(folder, cases, options.ways, options.patience)
    return 0 if report(folder, cases) else 1


if __name__ == "__main__":
    sys.exit(main())
