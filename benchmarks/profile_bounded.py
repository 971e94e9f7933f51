"""What the default profile adds to a stock decoder's training loop, and whether it finds what a full one does.

python benchmarks/profile_bounded.py FOLDER [STEPS...]

The goal is under 20 s for any number of steps. It needs a GPU, PyTorch and transformers. FOLDER keeps the profiles.
"""

import subprocess
import sys
import time
from pathlib import Path

FULL_STEPS = 26  # Each of the twelve passes sees each launch of a step twice.


def run_model(steps):
    import stock_model
    import torch

    with torch.device("cuda"):
        step = stock_model.decoder(lambda model: model)
    for _ in range(steps):
        step()
    torch.cuda.synchronize()


def seconds(steps, *options):
    profile = [sys.executable, "-m", "rooftune", "profile", *options, "--"] if options else []
    started = time.monotonic()
    subprocess.run([*profile, sys.executable, __file__, "--model", str(steps)], check=True)
    return time.monotonic() - started


def main(folder, *counts):
    from profile_thinning import compare

    from rooftune.formats import read

    # This one also fills the caches of files, passes and ceilings.
    full = seconds(FULL_STEPS, "-o", f"{folder}/full", "--replay", "none", "-d", "0-")
    print(f"{FULL_STEPS} steps with every launch counted: {full:.1f} s", flush=True)
    counts = sorted(map(int, counts or ["40", "1000"]))
    for steps in counts:
        alone, profiled = seconds(steps), seconds(steps, "-o", f"{folder}/{steps}")
        added = f"{profiled - alone:+.1f} s or {profiled / alone:.2f}x profiled"
        print(f"{steps} steps: {alone:.1f} s alone, {added}", flush=True)
    for by in ("kernel", "operator"):
        compare(read(Path(folder, "full")), read(Path(folder, str(counts[0]))), by)


if __name__ == "__main__":
    run_model(int(sys.argv[2])) if sys.argv[1:2] == ["--model"] else main(*sys.argv[1:])
