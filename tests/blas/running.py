"""Starts programs as `rooftune run --library` does, and reads their reports."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import ROOT

import rooftune

HERE = Path(__file__).parent


def installed(pattern):
    """A file of a vendor's, in NVIDIA's wheels, under CUDA_HOME or under ROCM_PATH. Skips the test if there is none."""
    roots = [os.environ.get("CUDA_HOME", "/usr/local/cuda"), os.environ.get("ROCM_PATH", "/opt/rocm")]
    found = (
        path
        for root in [*(Path(each, "nvidia/cu13") for each in sys.path), *roots]
        for path in Path(root).glob(pattern)
    )
    return next(found, None) or pytest.skip(f"needs {pattern} of the vendor's")


def served(folder, library, *command, **variables):
    """Runs a program that must succeed. `folder` has the libraries that it loads, and takes the report."""
    report = folder / "report.jsonl"
    report.unlink(missing_ok=True)
    first = {"LD_LIBRARY_PATH": folder, "PYTHONPATH": ROOT / "tests"}
    paths = {name: f"{path}:{os.environ.get(name, '')}".rstrip(":") for name, path in first.items()}
    environment = os.environ | paths | {"ROOFTUNE_REPORT": str(report)} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with rooftune.start(command, library=library, operators=False, env=environment, **pipes) as process:
        out, err = process.communicate()
    assert process.returncode == 0, err
    reports = [json.loads(line) for line in report.read_text().splitlines()] if report.exists() else []
    counts = [(each["served"], each["passed"]) for each in reports]
    notes = [gemm["note"] for each in reports for gemm in each["gemms"]]
    return SimpleNamespace(out=out, err=err, reports=reports, counts=counts, notes=notes)


def compare(folder, library, vendor, count, **variables):
    """Runs the differential program, and gives how often it met each case."""
    done = served(folder, library, sys.executable, "-m", "blas.differential", vendor, library, str(count), **variables)
    own = json.loads(re.search(r'{"served".*}', done.out)[0])  # cuBLAS prints its complaints there too.
    assert done.counts == [(own["served"], count - own["served"])]
    return own["seen"]
