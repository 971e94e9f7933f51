"""Stock transformers and fused blocks after `trace`, `tune` and ROOFTUNE_LIBRARY, as a ratio to PyTorch alone.

    python benchmarks/gemm_models.py FOLDER compiled|eager|blocks [--only encoder ...] [--tasks training]

Each side is a process of its own, and they take turns. Beside the speed it checks, as a ratio to PyTorch's, the errors
against the same model in FP32 and the peak memory; that both loss curves agree; and that tuning takes under two
minutes. The status is 1 if a goal is missed or a check fails. FOLDER keeps the libraries and each case's figures, so a
second call goes on where the first stopped. It needs 80 GB of GPU memory, PyTorch and transformers.

"forecast" is the speed-up that the advice to tune predicts from the trace, and "host" is that of launching a step.
A virtual machine's speed varies by half, between cores and within a second. So time a case that the host limits with
--one-core --rounds 200, which keeps both sides on one core and makes each turn one step.
--control gives neither side a library, which shows the noise. With `--device cpu --divisor 8` that needs no GPU.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gemm_goals import meets_goals, trace_and_tune
from gemm_workloads import BLOCKS, MODELS, SUITE
from turns import own_turn

from rooftune.analysis.advice import advise
from rooftune.analysis.program import Program
from rooftune.analysis.timeline.load import load
from rooftune.formats import read

SIDE = Path(__file__).with_name("gemm_model_side.py")
GOALS = {"compiled": (1.07, 1.00), "eager": (1.04, 0.995), "blocks": (1.15, 1.03)}
TASKS = ["training", "inference"]
TURN_SECONDS = 0.15
WINDOW = 8  # steps whose losses are averaged: one round of the batches
# The most that each figure may be. Two equally exact results differ in their errors by chance, so that has a margin.
LIMITS = {"output error": 1.05, "gradient error": 1.05, "memory": 1.0, "loss gap": 0.02, "tuning s": 120}


@contextmanager
def side(arguments, log, library):
    """Gives a function that asks the process a question, and returns one that waits for the answer."""
    variables = {name: value for name, value in os.environ.items() if name != "ROOFTUNE_LIBRARY"}
    variables |= {"ROOFTUNE_LIBRARY": str(library)} if library else {}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, SIDE, *arguments, "--answer"]
    with log.open("w") as file, subprocess.Popen(command, env=variables, stderr=file, **pipes) as process:

        def ask(method, number):
            print(method, number, file=process.stdin, flush=True)
            return lambda: json.loads(process.stdout.readline() or sys.exit(f"A side has failed. See {log}."))

        yield ask


def ask_both(sides, method, number=0):
    return [answer() for answer in [ask(method, number) for ask in sides]]


def loss_gap(plain, served):
    """The largest distance between the smoothed curves, as a share of the range that PyTorch's covers."""
    curves = [
        [statistics.fmean(losses[start : start + WINDOW]) for start in range(0, len(losses), WINDOW)]
        for losses in (plain, served)
    ]
    gaps = [abs(first - second) / (max(plain) - min(plain)) for first, second in zip(*curves, strict=True)]
    return max(gaps, key=lambda gap: (math.isnan(gap), gap))


def forecast(run):
    outlook = advise(Program(load(read(run))))
    saves_ns = sum(each.saves_ns for each in outlook.advice if each.id == "tune")
    return outlook.step_ns / (outlook.step_ns - saves_ns) if saves_ns else 1


def timed(sides, method, options):
    """PyTorch's seconds for a step, and the median speed-up. The first to go meets a cooler GPU, so they alternate."""
    steps = 1 if options.one_core else max(1, round(TURN_SECONDS / sides[0]("seconds", 2)()))
    times = [[], []]
    for index in [0, 1, 1, 0] * (options.rounds // 2):
        times[index].append(sides[index](method, steps)())
    return statistics.median(times[0]), statistics.median(plain / served for plain, served in zip(*times, strict=True))


def measure(folder, name, task, options):
    arguments = [name, task, "eager" if options.suite == "eager" else "compiled", options.device, str(options.divisor)]
    folder.mkdir(parents=True, exist_ok=True)
    limits = {"budget": options.budget, "candidates": options.candidates}
    found = {} if options.control else {"tuning s": trace_and_tune(folder, SIDE, *arguments, **limits)}
    found["forecast"] = 1 if options.control else forecast(folder / "run")
    with ExitStack() as turn, ExitStack() as stack:  # The sides end within the turn, since that takes seconds of CPU.
        libraries = {"plain": None, "served": None if options.control else folder / "library"}
        sides = [stack.enter_context(side(arguments, folder / f"{key}.log", each)) for key, each in libraries.items()]
        ask_both(sides, "warm_up")
        if options.device == "cuda":
            turn.enter_context(own_turn())
        plain, served = (ask("errors", 0)() for ask in sides)
        found |= {f"{key[:-1]} error": served[key] / plain[key] for key in plain}
        if task == "training" and name in MODELS:
            found["loss gap"] = loss_gap(*ask_both(sides, "losses", options.steps))
        if all(peaks := ask_both(sides, "peak_bytes", 2)):
            found["memory"] = peaks[1] / peaks[0]
        if options.one_core:
            ask_both(sides, "keep_to_core", max(os.sched_getaffinity(0)))
        found["seconds"], found["speed-up"] = timed(sides, "seconds", options)
        _, found["host"] = timed(sides, "host_seconds", options)
    calls = re.search(r"rooftune served ([\d,]+ of [\d,]+)", (folder / "served.log").read_text())
    return found | {"served": calls[1] if calls else "none"}


def passes(name, task, found):
    """Prints the case's line."""
    failed = [key for key, limit in LIMITS.items() if not found.get(key, 0) <= limit]
    figures = "".join(f"{found[key]:{len(key) + 2}.3f}" if key in found else " " * (len(key) + 2) for key in LIMITS)
    verdict = f"  FAILS: {', '.join(failed)}" if failed else ""
    timing = f"{found['seconds'] * 1e3:11.2f}{found['speed-up']:10.3f}{found['forecast']:10.3f}{found['host']:7.2f}"
    print(f"{name:18}{task:10}{timing}{figures}  {found['served']}{verdict}", flush=True)
    return not failed


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("suite", choices=GOALS)
    parser.add_argument("--only", nargs="+", choices=[*MODELS, *BLOCKS])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, help="both for models; training for blocks")
    parser.add_argument("--steps", type=int, default=200, help="of the loss curve")
    parser.add_argument("--rounds", type=int, default=20, help="of timing")
    parser.add_argument("--budget", type=float, help="of tune, for cases that run side by side and so wait for turns")
    parser.add_argument("--candidates", type=int, help="of tune, for each size")
    parser.add_argument("--one-core", action="store_true")
    parser.add_argument("--control", action="store_true")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--divisor", type=int, default=1, help="of every size")
    return parser.parse_args()


def main():
    options = parse_options()
    names, tasks = (BLOCKS, TASKS[:1]) if options.suite == "blocks" else (SUITE, TASKS)
    variant = options.suite + "-control" * options.control + f"-by-{options.divisor}" * (options.divisor > 1)
    variant += "-one-core" * options.one_core
    print(f"{'':28} PyTorch ms  speed-up  forecast   host{''.join(f'  {key}' for key in LIMITS)}  calls served")
    speed_ups, has_passed = {}, True
    for name in options.only or names:
        for task in options.tasks or tasks:
            kept = options.folder.absolute() / variant / f"{name}-{task}" / "figures.json"
            if not kept.exists():
                kept.write_text(json.dumps(measure(kept.parent, name, task, options)))
            found = json.loads(kept.read_text())
            has_passed &= passes(name, task, found)
            for group in (options.suite, task):
                speed_ups.setdefault(group, []).append(found["speed-up"])
    return 0 if meets_goals(speed_ups, {} if options.control else GOALS) and has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
