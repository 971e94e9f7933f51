"""The real cuBLAS on a GPU: the wheel nvidia-cublas, or a toolkit's."""

import subprocess
import sys

import pytest
from blas import libraries
from blas.running import HERE, compare, installed, served
from support import cli, cuda_includes

pytestmark = pytest.mark.gpu

# Each prints its seconds for one product of unaligned matrices, at which cuBLAS is slow, and checks the result.
CUPY = """
import time, cupy
a, b = (cupy.random.default_rng(0).integers(-1, 2, shape).astype("f2") for shape in ((2048, 767), (767, 10001)))
def seconds():
    cupy.cuda.runtime.deviceSynchronize(); start = time.perf_counter()
    for _ in range(50):
        a @ b
    cupy.cuda.runtime.deviceSynchronize(); return (time.perf_counter() - start) / 50
assert ((a @ b)[:64].get() == a[:64].get().astype("f4") @ b.get().astype("f4")).all()
print(min(seconds() for _ in range(3)))
"""
JAX = """
import time, jax, numpy as np
host = [np.random.default_rng(0).integers(-1, 2, shape).astype("f4") for shape in ((2048, 767), (767, 10001))]
(a, b), multiply = map(jax.numpy.asarray, host), jax.jit(jax.numpy.matmul)  # XLA would pad 16-bit matrices.
def seconds():
    start = time.perf_counter()
    for _ in range(50):
        result = multiply(a, b)
    result.block_until_ready(); return (time.perf_counter() - start) / 50
assert (np.asarray(multiply(a, b)[:64], "f4") == host[0][:64] @ host[1]).all()
print(min(seconds() for _ in range(3)))
"""
XLA_FLAGS = "--xla_gpu_enable_triton_gemm=false --xla_gpu_autotune_level=0"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Programs find cuBLAS here, as they find the stand-in in the other tests."""
    folder = tmp_path_factory.mktemp("cublas")
    for name in ("libcublas.so.13", "libcublasLt.so.13"):
        (folder / name).symlink_to(installed(f"lib*/{name}"))
    return folder


@pytest.fixture(scope="module")
def library(folder):
    return libraries.write_for_nvidia(folder / "library", libraries.USUAL + libraries.FURTHER)


def linked(folder, source):
    needed = [folder / "libcublas.so.13", "-l:libcuda.so.1", f"-Wl,-rpath,{folder}", "-pthread"]
    subprocess.run(["gcc", *cuda_includes(), HERE / source, *needed, "-o", folder / source[:-2]], check=True)
    return folder / source[:-2]


def test_random_calls_agree_with_cublas_in_status_and_memory(folder, library):
    assert {"served ex", "served lt", "served legacy", "status 7"} <= compare(folder, library, "nvidia", 4000).keys()


def test_streams_threads_contexts_captures_and_workspaces(folder, library):
    app = linked(folder, "app.c")
    expected = {"plain": [(4, 1)], "threads": [(12, 0)], "contexts": [(12, 0)], "capture": [(1, 0)]}
    expected |= {"capture_without_workspace": [(0, 1)], "workspace": [(3, 0)], "forks": [(1, 0), (3, 0)]}
    assert {case: served(folder, library, app, case).counts for case in expected} == expected


@pytest.mark.parametrize("name", ["c", "cupy", "jax"])
def test_an_unchanged_program_goes_from_trace_to_tuned_kernels(folder, name, tmp_path, monkeypatch):
    """Its times are printed, for `pytest -s`. That the kernel is faster is `tune`'s own finding."""
    if name == "c":
        command = [linked(folder, "timed.c")]
    else:
        pytest.importorskip(name)
        command = [sys.executable, "-c", {"cupy": CUPY, "jax": JAX}[name]]
    monkeypatch.setenv("XLA_FLAGS", XLA_FLAGS)
    assert cli("trace", "-o", tmp_path / "run", "--", *command).status == 0
    assert cli("tune", tmp_path / "run", "-o", tmp_path / "library", "--budget", 25).status == 0
    before, after = subprocess.check_output(command, text=True), served(folder, tmp_path / "library", *command)
    print(f"{name}: {float(before) * 1e6:.0f} us, and {float(after.out) * 1e6:.0f} us with the library")
    (gemm,) = after.reports[0]["gemms"]
    assert (gemm["served"], gemm["passed"]) == (151, 0), gemm["note"]
    assert gemm["rooftune_us"] < gemm["vendor_us"]
