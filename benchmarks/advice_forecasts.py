"""How near the advice's forecasts come to what mending a fault really saves.

Each case plants faults in a training loop, and is traced once. One untraced process then times the loop as it is, with
each fault mended, and with each pair mended. These take turns, since a host's speed drifts by more than a forecast may
err. `record` needs an NVIDIA GPU and PyTorch, and `compare` needs neither.
usage: advice_forecasts.py record FOLDER SUITE... | compare FOLDER
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from turns import own_turn

from rooftune.analysis.advice import advise
from rooftune.analysis.program import Program
from rooftune.analysis.timeline.load import load
from rooftune.formats import read

TRAIN = Path(__file__).resolve().parent / "advice_programs/train.py"
AT_ONCE = 7  # So many models fit in 80 GB while they warm up.
TRACED_STEPS = 20
ROUNDS, STEPS_OF_A_TURN = 4, 10  # A mended loop logs at every tenth step.
IDS = {
    "data-loading": ("loader", "inline-loader"),
    "host-code": ("host",),
    "host-sync": ("syncs", "logging"),
    "launch-overhead": ("launches",),
    "fusion": ("activation", "norm", "attention", "optimizer"),
    "precision": ("fp32", "tf32"),
    "memory-layout": ("nchw", "transposes"),
    "copies": ("pageable",),
    "tune": ("unaligned",),
}
ID_OF = {fault: id for id, faults in IDS.items() for fault in faults}

DECODER, TINY = ("decoder", (1024, 4, 16, 1024)), ("decoder", (256, 6, 4, 128))
CONVNET, WIDE_CONVNET = ("convnet", (64, 2, 192, 224)), ("convnet", (128, 2, 256, 192))
VIT, WIDE_DECODER = ("vit", (768, 4, 256, 224)), ("decoder", (1536, 3, 32, 512))
WIDE_VIT, LONG_DECODER = ("vit", (1024, 3, 192, 192)), ("decoder", (1280, 3, 12, 1536))
DEEP_CONVNET = ("convnet", (96, 3, 224, 160))
# The model, and the faults. That of a loader or of host code has its milliseconds for each batch.
SUITES = {
    # The rules' constants were chosen with these cases at hand.
    "fitted": [
        (DECODER, {}),
        (CONVNET, {}),
        (DECODER, {"loader": 70}),
        (DECODER, {"syncs": 1}),
        (DECODER, {"activation": 1}),
        (DECODER, {"loader": 100, "syncs": 1, "activation": 1}),
        (DECODER, {"inline-loader": 12, "logging": 1}),
        (DECODER, {"host": 8, "logging": 1, "norm": 1}),
        (DECODER, {"attention": 1}),
        (DECODER, {"transposes": 1, "unaligned": 1}),
        (("decoder", (1024, 4, 8, 512)), {"fp32": 1}),
        (DECODER, {"tf32": 1}),
        (("decoder", (2048, 4, 4, 1024)), {"optimizer": 1}),
        (TINY, {"launches": 1}),
        (CONVNET, {"nchw": 1}),
        (CONVNET, {"pageable": 1, "activation": 1}),
        (CONVNET, {"fp32": 1}),
        (VIT, {}),
        (WIDE_CONVNET, {}),
        (WIDE_DECODER, {"loader": 90, "activation": 1, "syncs": 1}),
        (VIT, {"pageable": 1, "attention": 1}),
        (WIDE_CONVNET, {"nchw": 1, "host": 45}),
        (VIT, {"tf32": 1}),
        (("vit", (192, 8, 8, 64)), {"launches": 1}),
        (("decoder", (2560, 2, 16, 512)), {"optimizer": 1, "unaligned": 1}),
        (VIT, {"norm": 1, "transposes": 1}),
        (WIDE_DECODER, {"inline-loader": 10, "logging": 1}),
        (WIDE_VIT, {"loader": 80, "norm": 1}),
        (DEEP_CONVNET, {"nchw": 1, "inline-loader": 8}),
        (("vit", (1152, 4, 160, 176)), {"loader": 75, "activation": 1}),
    ],
    # These played no part in that.
    "held-out": [
        (LONG_DECODER, {}),
        (LONG_DECODER, {"attention": 1, "syncs": 1}),
        (WIDE_VIT, {"pageable": 1, "activation": 1, "logging": 1}),
        (DEEP_CONVNET, {"tf32": 1}),
        (("decoder", (384, 5, 2, 256)), {"launches": 1}),
        (LONG_DECODER, {"unaligned": 1, "host": 40}),
        (("vit", (2048, 3, 64, 160)), {"optimizer": 1, "transposes": 1}),
        (("convnet", (160, 2, 160, 208)), {"loader": 90, "nchw": 1}),
        (("vit", (896, 4, 128, 256)), {"pageable": 1, "norm": 1}),
    ],
}


def name_of(case):
    (model, sizes), planted = case
    return "-".join([model, str(sizes[0]), *(planted or ["clean"])])


def start(*prefix):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    variables = os.environ | {"OMP_WAIT_POLICY": "passive"}  # A thread that spins slows the other one of its core.
    return subprocess.Popen([*prefix, sys.executable, TRAIN], env=variables, text=True, **pipes)


def send(server, case, mendings, **options):
    (model, sizes), planted = case
    variants = [sorted(planted.keys() - mended) for mended in mendings]
    request = {"model": model, "sizes": sizes, "planted": planted, "variants": variants}
    print(json.dumps(request | options), file=server.stdin, flush=True)


def record(folder, cases):
    """All processes start together, and then have the machine to themselves in turn."""
    folder.mkdir(parents=True, exist_ok=True)
    plain = start()
    traced = [start("rooftune", "trace", "--overwrite", "-o", folder / name_of(case), "--") for case in cases]
    for position, (server, case) in enumerate(zip(servers := [plain, *traced], [cases[0], *cases], strict=True)):
        if position >= AT_ONCE:
            servers[position - AT_ONCE].stdout.readline()
        send(server, case, [()], rounds=1, steps=TRACED_STEPS, pause=True)
    for server in servers[-AT_ONCE:]:
        server.stdout.readline()
    try:
        with own_turn():
            time_cases(folder, cases, traced, plain)
    finally:
        for server in servers:
            server.stdin.close()
        for server in servers:
            server.wait()


def resume(server):
    print(file=server.stdin, flush=True)
    return json.loads(server.stdout.readline())[0][0]


def time_cases(folder, cases, traced, plain):
    """A case is timed right after its traced steps, while the host is as fast as it was for them."""
    resume(plain)
    times = {}
    for case, server in zip(cases, traced, strict=True):
        own = times[name_of(case)] = {"traced": resume(server)}
        mendings = [each for size in range(3) for each in itertools.combinations(sorted(case[1]), size)]
        has_loader = not case[1].keys().isdisjoint(IDS["data-loading"])  # Its batches come in bursts.
        send(plain, case, mendings, rounds=ROUNDS, steps=STEPS_OF_A_TURN * (2 if has_loader else 1))
        variants = json.loads(plain.stdout.readline())
        own |= {"+".join(mended): statistics.median(each) for mended, each in zip(mendings, variants, strict=True)}
        own["deviation"] = max(map(statistics.stdev, variants))
        (folder / "times.json").write_text(json.dumps(times, indent=1))


def is_near(forecast, measured, step):
    return abs(forecast - measured) <= max(0.2 * measured, 0.03 * step)


def compare_case(name, outlook, times):
    """Prints the case's rows. Returns whether its first advice is right, and each forecast's error and verdict."""
    step, by_id = times[""], {each.id: each for each in outlook.advice}
    savings = {fault: step - times[fault] for fault in times if fault in ID_OF}
    first = outlook.advice[0] if outlook.advice else None
    said = f"{first.id} at {first.where}, {first.saves_ns / 1e6:.1f} ms" if first else "none"
    if savings:
        best = max(savings.values())
        gained = max((saving for fault, saving in savings.items() if first and ID_OF[fault] == first.id), default=0)
        is_right = gained >= best - 0.03 * step
    else:
        is_right = not first or first.saves_ns <= 0.05 * outlook.step_ns
    clocks = f"{step:.1f} ms, traced {outlook.step_ns / 1e6:.1f}, turns deviate by up to {times['deviation']:.1f}"
    print(f"{name}: {clocks}. First: {said}{'' if is_right else '  WRONG'}")
    rows = []
    done = next((fault for fault in savings if first and ID_OF[fault] == first.id), None)
    for fault, saving in savings.items():
        advice = by_id.get(ID_OF[fault])
        rows.append((fault, advice.saves_ns / 1e6 if advice else 0, saving))
        if done and fault != done:
            later = times[done] - times["+".join(sorted((done, fault)))]
            rows.append((f"{fault}, after {done}", advice.then_saves_ns / 1e6 if advice else 0, later))
    for label, forecast, saving in rows:
        print(
            f"    {label:32} forecast {forecast:6.2f}  measured {saving:6.2f}",
            "MISS" * (not is_near(forecast, saving, step)),
        )
    return is_right, [(abs(forecast - saving) / step, is_near(forecast, saving, step)) for _, forecast, saving in rows]


def compare(folder):
    cases = json.loads((folder / "times.json").read_text())
    results = [compare_case(name, advise(Program(load(read(folder / name)))), own) for name, own in cases.items()]
    errors, near = zip(*(row for _, rows in results for row in rows), strict=True)
    print(f"The first advice is right in {sum(is_right for is_right, _ in results)} of {len(results)} cases.")
    print(f"{sum(near)} of {len(near)} forecasts are within 20% of the saving or 3% of the step.")
    print(f"The median error is {statistics.median(errors):.1%} of the step, and the largest {max(errors):.1%}.")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["record", folder, *suites] if suites and set(suites) <= SUITES.keys():
            record(Path(folder), [case for suite in suites for case in SUITES[suite]])
        case ["compare", folder]:
            compare(Path(folder))
        case _:
            sys.exit(f"{__doc__}The suites are: {', '.join(SUITES)}")
