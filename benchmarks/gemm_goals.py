"""What the benchmarks with goals share: tuning as a user does, drawing sizes, and the table of means."""

import csv
import math
import statistics
import subprocess
import sys
import time


def rooftune_command(*words, log):
    """Runs it, and returns its seconds. What it prints goes to the end of the file `log`."""
    start = time.monotonic()
    with log.open("a") as file:
        status = subprocess.run(
            [sys.executable, "-m", "rooftune", *map(str, words)], stdout=file, stderr=file, check=False
        )
    if status.returncode:
        sys.exit(f"rooftune {words[0]} ended with the status {status.returncode}. See {log}.")
    return time.monotonic() - start


def tune_list(folder, rows):
    """Returns the path of a library for a list of shapes. A second call goes on where the first stopped."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "shapes.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    rooftune_command("tune", folder / "shapes.csv", "-o", folder / "library", log=folder / "log")
    return folder / "library"


def trace_and_tune(folder, *arguments, **limits):
    """Makes folder/library for a Python program, and returns the seconds of tuning. A second call finds both made."""
    folder.mkdir(parents=True, exist_ok=True)
    run, log, seconds = folder / "run", folder / "log", folder / "seconds"
    if not seconds.exists():
        rooftune_command("trace", "-o", run, "--overwrite", "--", sys.executable, *arguments, log=log)
        options = ["-o", folder / "library", "--overwrite"]
        options += [f"--{name}={value}" for name, value in limits.items() if value]
        seconds.write_text(str(rooftune_command("tune", run, *options, log=log)))
    return float(seconds.read_text())


def drawn_size(pick, least, most, unit):
    """A multiple of `unit`, uniform in its logarithm."""
    return max(1, round(math.exp(pick.uniform(math.log(least), math.log(most))) / unit)) * unit


def meets_goals(speed_ups, goals):
    """Prints a line for each group of speed-ups. A goal is a geometric mean and a least value, and may be missing."""
    print(f"\n{'':24}{'cases':>6}{'geometric mean':>16}{'goal':>7}{'least':>8}{'goal':>7}")
    has_met_all = True
    for group, ratios in speed_ups.items():
        found, wanted = (statistics.geometric_mean(ratios), min(ratios)), goals.get(group, (0, 0))
        has_met = all(value >= goal for value, goal in zip(found, wanted, strict=True))
        mean_goal, least_goal = (f"{goal:.3f}" if goal else "" for goal in wanted)
        figures = f"{found[0]:16.3f}{mean_goal:>7}{found[1]:8.3f}{least_goal:>7}"
        print(f"{group:24}{len(ratios):6}{figures}{'' if has_met else '  MISSED'}")
        has_met_all &= has_met
    return has_met_all
