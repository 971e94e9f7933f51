"""Programs whose calls to a stand-in for cuBLAS are served by the real kernels, in the simulator."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from blas import libraries
from blas.running import HERE, compare, installed, served
from doubles import blas, simulator
from support import cuda_includes

import rooftune
from rooftune import RooftuneError
from rooftune.files import native_library

pytestmark = pytest.mark.simulated


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return blas.build(tmp_path_factory.mktemp("cublas"), blas.NVIDIA)


@pytest.fixture(scope="module")
def library(folder, request):
    further = libraries.FURTHER if request.config.getoption("sweep") else []
    return libraries.write_for_nvidia(folder / "library", libraries.USUAL + further)


def linked(folder, compiler, source, name, *options):
    needed = [folder / "libcublas.so.13", f"-L{simulator.libraries()}", "-lcuda"]
    subprocess.run([compiler, *options, HERE / source, *needed, "-o", folder / name], check=True, cwd=folder)
    return folder / name


@pytest.fixture(scope="module")
def app(folder):
    return linked(folder, "gcc", "app.c", "app", *cuda_includes(), "-pthread")


def test_random_calls_agree_with_the_vendor_in_status_and_memory(folder, library, request):
    seen = compare(folder, library, "nvidia", 5000 if request.config.getoption("sweep") else 400)
    assert {f"served {form}" for form in ("typed", "ex", "single_ex", "legacy", "lt")} <= seen.keys()
    assert {"all row-major", "an attribute of a later version", "status 1", "status 7", "status 15"} <= seen.keys()


@pytest.mark.parametrize(
    ("case", "counts"),
    [
        ("plain", [(4, 1)]),  # The call that cuBLAS makes to cuBLASLt for the last one is not counted.
        ("threads", [(12, 0)]),
        ("contexts", [(12, 0)]),
        ("capture", [(1, 0)]),
        ("workspace", [(3, 0)]),
        ("forks", [(1, 0), (3, 0)]),
    ],
)
def test_a_program_that_is_linked_to_cublas(folder, library, app, case, counts):
    assert served(folder, library, app, case).counts == counts


def test_the_tracer_of_an_outer_install_is_replaced(folder, library, app, tmp_path):
    other = shutil.copy(native_library("trace"), tmp_path)
    assert served(folder, library, app, "plain", LD_PRELOAD=other, ROOFTUNE_PRELOAD=other).counts == [(4, 1)]


def test_a_capture_allocates_nothing(folder, library, app):
    done = served(folder, library, app, "capture_without_workspace")
    assert done.counts == [(0, 1)]
    assert re.fullmatch(r"in a graph capture it needs a workspace of \d+ bytes", done.notes[0])


def test_a_fortran_program(folder, library):
    if not shutil.which("gfortran"):
        pytest.skip("needs gfortran")
    assert served(folder, library, linked(folder, "gfortran", "app.f90", "fortran")).counts == [(1, 0)]


def test_another_gpu_gets_the_vendors_kernels(folder, library, app):
    done = served(folder, library, app, "plain", SIMULATOR_SMS="4")
    assert done.counts == [(0, 5)]
    assert "tuned for sm_90 with 8 SMs or CUs, and run on sm_90 with 4 SMs or CUs" in done.notes


def test_the_report_is_a_table_unless_a_file_is_named(folder, library, app):
    total, header, *rows = served(folder, library, app, "plain", ROOFTUNE_REPORT="").err.splitlines()
    assert re.fullmatch(r"rooftune served 4 of 5 calls to BLAS in process \d+\.", total)
    assert header.split() == ["gemm", "served", "passed", "rooftune_us", "vendor_us", "note"]
    assert rows[0].split()[:6] == ["f32", "33x20x17", "3", "0", "3.0", "9.0"]
    assert rows[-1].split() == ["f32", "33x20x16", "0", "1", "not", "tuned"]
    unwritable = served(folder, library, app, "plain", ROOFTUNE_REPORT=str(folder / "absent/report")).err
    assert "cannot be written: No such file" in unwritable
    assert "served 4 of 5" in unwritable


def test_the_command_says_when_it_saw_no_call_and_sets_up_pytorch(folder, library, app):
    script = f"echo $ROOFTUNE_LIBRARY; exec {app} nothing"
    command = [sys.executable, "-m", "rooftune", "run", "--library", library.name, "--", "sh", "-c", script]
    paths = {"LD_LIBRARY_PATH": f"{folder}:{os.environ['LD_LIBRARY_PATH']}"}
    done = subprocess.run(command, cwd=folder, env=os.environ | paths, capture_output=True, text=True, check=True)
    assert done.stdout == f"{library}\n"
    assert "made no GEMM call that could be served" in done.stderr


@pytest.mark.parametrize(("name", "counts"), [("libtorch_cuda.so", [(4, 1)]), ("libextension.so", [(8, 2)])])
def test_calls_that_pytorchs_router_has_seen_are_left_alone(folder, library, name, counts):
    """The library is loaded privately, as Python loads extensions."""
    module = linked(folder, "gcc", "app.c", name, *cuda_includes(), "-shared", "-fPIC")
    script = f"""import ctypes
main, words = ctypes.CDLL("{module}").main, (ctypes.c_char_p * 2)(b"", b"plain")
assert main(2, words) == 0
ctypes.CDLL(None).rooftune_leave_pytorch_to_router()
assert main(2, words) == 0"""
    assert served(folder, library, sys.executable, "-S", "-c", script).counts == counts


REAL_DESCRIPTORS = """
import ctypes, random, sys
from dataclasses import replace
from blas import differential, libraries
from blas.calls import Nvidia

Nvidia.FILES = "libcublas.so.13", sys.argv[1]
vendor, start, pick = Nvidia(), differential.Memory("nvidia").start, random.Random(0)
scalars = (ctypes.c_float * 2)(1, 0)
while (call := differential.tuned_call(libraries.ALIGNED, Nvidia, start, pick)).form != "lt" or call.bias:
    pass
call.beta, call.scalars = 0, (ctypes.addressof(scalars), ctypes.addressof(scalars) + 4)
same = [change for _, change in differential.harmless_changes(call, Nvidia)] + [{"epilogue": 4, "bias": start}]
assert {vendor.make(replace(call, **change), directly=False) for change in same} == {0}

fresh, size, value = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_int64()
vendor.lt.cublasLtMatmulDescCreate(ctypes.byref(fresh), 68, 0)
for which in sorted(set(range(100)) - {0, 1, 2, 3, 4, 7, 8, 10, 26}):
    if not vendor.lt.cublasLtMatmulDescGetAttribute(fresh, which, None, ctypes.c_size_t(0), ctypes.byref(size)):
        value = {1: ctypes.c_int8(1), 4: ctypes.c_int32(1), 8: ctypes.c_int64(start)}[size.value]
        assert vendor.make(replace(call, attributes={which: value}), directly=False) == 99, which
"""


def test_the_descriptors_of_the_real_cublaslt(folder, library):
    """They need no GPU. Only the two functions that do are replaced."""
    real = installed("lib*/libcublasLt.so.13")
    source = "int cublasLtMatmul(void) { return 99; } int cublasLtCreate(long *handle) { return *handle = 8, 0; }"
    command = ["gcc", "-shared", "-fPIC", "-Wl,--no-as-needed", real, "-xc", "-", "-o", folder / "in_front.so"]
    subprocess.run(command, input=source, text=True, check=True)
    script = f"import ctypes; ctypes.CDLL('{real}')\n{REAL_DESCRIPTORS}"
    ((served_calls, passed),) = served(folder, library, sys.executable, "-c", script, folder / "in_front.so").counts
    assert served_calls == 7
    assert passed > 20


def copy_of(library, tmp_path, change):
    shutil.copytree(library, tmp_path / "library")
    index = json.loads((library / "library.json").read_text())
    change(index)
    (tmp_path / "library/library.json").write_text(json.dumps(index))
    return tmp_path / "library"


def test_a_library_of_format_1_is_served_and_is_not_written_to(folder, library, app, tmp_path):
    def as_released(index):
        index["version"] = 1
        for table in index["problems"].values():
            for entry in (*table["sizes"], *table["solutions"].values()):
                entry.pop("baseline", None)
                entry |= {"digest": "of other sources"} if "digest" in entry else {}

    old = copy_of(library, tmp_path, as_released)
    (old / "launches.bin").unlink()
    done = served(folder, old, app, "plain")
    assert done.counts == [(4, 1)]
    assert done.notes[0].endswith(", not compared with the vendor's library")
    assert not (old / "launches.bin").exists()


def test_a_program_runs_where_no_table_can_be_made(folder, library, app, tmp_path, capsys):
    other = copy_of(library, tmp_path, lambda index: index["device"].update(multiprocessors=132))
    assert served(folder, other, app, "plain").counts == []
    assert "No call to BLAS will be served. The launch table can be made only on a GPU like" in capsys.readouterr().err
    (other / "launches.bin").write_text("mine")
    with pytest.raises(RooftuneError, match="will not be replaced"):
        rooftune.gemm.write_launch_table(other)


@pytest.fixture(scope="module")
def client(folder):
    if not shutil.which("cmake"):
        pytest.skip("needs CMake")
    options = [f"-Drooftune_DIR={rooftune.gemm.cmake_folder()}", f"-DCMAKE_C_FLAGS={' '.join(cuda_includes())}"]
    options += [f"-DCMAKE_EXE_LINKER_FLAGS=-L{simulator.libraries()}"]
    subprocess.run(["cmake", "-S", HERE / "client", "-B", folder / "client", *options], check=True)
    subprocess.run(["cmake", "--build", folder / "client"], check=True)
    return lambda library: subprocess.check_output([folder / "client/client", library], text=True).splitlines()


def test_the_c_library(client, library):
    assert client(library) == [
        "open: 0 ",
        "workspace: 0 ",
        "run: 0 ",
        "wrong: 0, needs a workspace: 1",
        "another size: 1 not tuned with these types, strides and epilogue",
        "in place: 3 the result overlaps an input",
        "null: 3 a null pointer",
        "slower: 2 not faster than the vendor's library",
        "all the same: 0 ",
    ]


def test_the_c_library_refuses_a_table_that_is_missing_damaged_or_stale(client, library, tmp_path):
    assert "Give the folder that rooftune tune -o wrote" in client(tmp_path)[0]
    changed = copy_of(library, tmp_path, lambda index: None)
    assert "launches.bin is older than library.json. Write it again with" in client(changed)[0]
    whole = (library / "launches.bin").read_bytes()
    for content in (b"", whole[:60], whole[:-1], whole[:-9] + b"\xff" + whole[-8:]):
        (changed / "launches.bin").write_bytes(content)
        assert re.match(r"open: 8 .*launches.bin is damaged", client(changed)[0])
