"""rooftune.torch in PyTorch's own dispatcher, with CPU tensors passing for the toy GPU's."""

import contextlib
import ctypes
import json
import os
import random
import shutil
import subprocess
import sys
import threading
from functools import partial

import pytest
from doubles import referee
from support import cli, use_toy_backend

import rooftune
from rooftune.gemm.runtime import arrays
from rooftune.torch import Calls, Report

NO_STREAM = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_void_p)(lambda device, stream: 0)
natively = pytest.mark.parametrize("route", ["native"], indirect=True)


class Host(arrays.Torch):
    def __init__(self):
        super().__init__()
        self.stream = lambda ordinal: 0

    def layout(self, array):
        return (*(layout := super().layout(array))[:3], 0, *layout[4:])


@pytest.fixture
def torch():
    return pytest.importorskip("torch", "2.9")


@pytest.fixture(params=["python", "python launches", "native"])
def route(request, torch, toy, monkeypatch):
    """With no compiler; with a back end that launches from Python; with one that launches natively."""
    from rooftune.torch import fast_path

    if request.param == "python":
        monkeypatch.setattr(fast_path, "load", lambda: None)
    else:
        assert fast_path.load()
    monkeypatch.setattr(fast_path, "_stream_getter", lambda: NO_STREAM)
    toy(native=request.param != "python launches")
    return request.param


@pytest.fixture
def through_python(enable, monkeypatch):
    """The operators of the calls that reach the router."""
    from rooftune.torch.router import Router

    seen, dispatch = [], Router._dispatch
    monkeypatch.setattr(Router, "_dispatch", lambda *args, **named: seen.append(args[1]) or dispatch(*args, **named))
    return seen


@pytest.fixture
def enable(torch, tuned, route, monkeypatch):
    """Call it to serve the toy library, in which every size beats the vendor's, or another one."""
    from rooftune.torch import router

    monkeypatch.setattr(arrays, "Torch", Host)
    monkeypatch.setattr(router, "DISPATCH_KEY", "CPU")
    yield lambda library=tuned: rooftune.torch.enable(library)
    rooftune.torch.disable()


def counts():
    return {(each.operator, each.operands): (each.served, each.passed) for each in rooftune.torch.report()}


def served_calls():
    return sum(each.served for each in rooftune.torch.report())


def test_a_layer_is_served_forward_and_backward_at_tuned_sizes_until_it_is_turned_off(torch, enable):
    layer, x = torch.nn.Linear(64, 128), torch.randn(8, 12, 64, requires_grad=True)

    def step():
        y = layer(x)
        return y, *torch.autograd.grad(y.square().sum(), [x, layer.weight])

    expected = step()
    enable()
    for _ in range(3):
        torch.testing.assert_close(step(), expected, rtol=1e-4, atol=1e-4)
    rooftune.torch.disable()
    step()
    assert counts() == {
        ("addmm", "float32 96x64 @ 64x128"): (3, 0),
        ("mm", "float32 128x96 @ 96x64"): (3, 0),
        ("mm", "float32 96x128 @ 128x64"): (0, 3),
    }


def rewritten(tuned, folder, version, change):
    """A read-only copy of the library, with `change` applied to each tuned size."""
    index = json.loads((shutil.copytree(tuned, folder) / "library.json").read_text()) | {"version": version}
    for table in index["problems"].values():
        for size in table["sizes"]:
            change(size)
    (folder / "library.json").write_text(json.dumps(index))
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o555)
    return folder


@pytest.mark.parametrize(
    ("version", "change", "served", "note"),
    [
        (2, lambda size: None, 3, "MT"),
        (2, lambda size: size.get("baseline", {}).update(is_beaten=False), 0, "not faster than toyBLAS"),
        (1, lambda size: size.pop("baseline", None), 3, "not compared"),
    ],
)
def test_the_stored_decision_alone_chooses(torch, enable, tuned, tmp_path, version, change, served, note):
    a, b = torch.randn(96, 64), torch.randn(128, 64).T
    enable(folder := rewritten(tuned, tmp_path / "library", version, change))
    before = sorted(folder.rglob("*"))
    a @ b, a @ b, a @ b
    [calls] = rooftune.torch.report()
    assert (calls.served, calls.passed, note in calls.note) == (served, 3 - served, True)
    assert calls.torch_us == (None if version == 1 else 2 * calls.rooftune_us)
    assert sorted(folder.rglob("*")) == before


def test_the_route_of_a_call_does_not_depend_on_the_calls_before_it(torch, enable):
    a, b, c = torch.randn(96, 64), torch.randn(128, 64).T, torch.randn(96, 128)
    shifted, memory = torch.randn(96 * 64 + 1)[1:].view(96, 64), torch.randn(96 * 256)
    calls = [
        (1, lambda: a @ b),
        (0, lambda: shifted @ b),
        (1, lambda: torch.mm(a, b, out=torch.empty(96, 128))),
        (0, lambda: torch.mm(a, b, out=torch.empty(0))),
        (0, lambda: torch.mm(a, b, out=memory.view(96, 256)[:, ::2])),
        (0, lambda: torch.mm(a, b, out=memory[1 : 1 + 96 * 128].view(96, 128))),
        (1, lambda: torch.addmm(c, a, b, beta=0)),
        (1, lambda: torch.addmm(c, a, b, alpha=2)),
        (0, lambda: torch.addmm(c, a, b, alpha=1e-40)),
    ]
    for seed in range(6):
        enable()
        for expected, call in random.Random(seed).sample(calls * 2, 2 * len(calls)):
            before = served_calls()
            call()
            assert served_calls() - before == expected


def test_an_untuned_layout_does_not_hide_the_tuned_one_of_its_size(torch, enable):
    a, b = torch.randn(96, 64), torch.randn(128, 64).T
    enable()
    for _ in range(4):
        a.T.contiguous().T @ b.contiguous(), a @ b, a[:5] @ b, a[:5] @ b.contiguous()
    calls = [(each.operands.split()[1], each.served, each.passed) for each in rooftune.torch.report()]
    assert calls == [("96x64", 4, 0), ("5x64", 0, 8), ("96x64", 0, 4)]


def test_odd_calls_behave_as_in_pytorch(torch, enable):
    a, b, c = torch.randn(96, 64), torch.randn(128, 64).T, torch.randn(96, 128)
    product = a @ b
    enable()
    for _ in range(2):
        given = c.clone()
        assert torch.addmm(given, a, b, beta=2, alpha=3, out=given) is given
        torch.testing.assert_close(given, 2 * c + 3 * product, rtol=1e-4, atol=1e-4)
        torch.testing.assert_close(torch.mm(a, b, out=torch.empty(0)), product)
        torch.testing.assert_close(torch.addmm(c * torch.nan, a, b, beta=0), product)
        for wrong in (lambda: a.mm(a), lambda: a.mm(b.double()), lambda: c[:5].addmm(a, b), lambda: a.bmm(b)):
            with pytest.raises(RuntimeError):
                wrong()
    assert counts()["addmm.out", "float32 96x64 @ 64x128"] == (2, 0)


def test_an_odd_first_call_is_left_to_pytorch_and_spoils_no_later_one(torch, enable):
    a, b, c = torch.randn(96, 64), torch.randn(128, 64).T, torch.randn(96, 128)
    expected = c + a @ b
    enable()
    torch.testing.assert_close(torch.addmm(c, a, b, alpha=1 + 0j), expected)
    for wrong in (lambda: torch.addmm(c, a, b, alpha=1e40), lambda: torch.addmm(c.double(), a, b)):
        with pytest.raises(RuntimeError):
            wrong()
    torch.testing.assert_close(torch.addmm(c, a, b), expected, rtol=1e-4, atol=1e-4)
    assert rooftune.torch.report()[0][2:4] == (1, 2)


def test_the_code_of_torch_compile_is_served(torch, enable):
    layer, x = torch.nn.Linear(64, 128), torch.randn(96, 64)
    expected = layer(x)
    enable()
    torch.testing.assert_close(torch.compile(layer)(x), expected, rtol=1e-4, atol=1e-4)
    assert counts()["addmm.out", "float32 96x64 @ 64x128"] == (1, 0)


def test_a_tuned_size_is_served_however_late_it_comes(torch, enable):
    small, a, b = torch.eye(3), torch.randn(96, 64), torch.randn(128, 64).T
    enable()
    for _ in range(5000):
        small @ small
    a @ b
    assert list(counts().values()) == [(1, 0), (0, 5000)]


@natively
def test_only_the_first_call_of_a_kind_comes_through_python(torch, enable, through_python):
    enable()
    for _ in range(5):
        a, b, c = torch.randn(96, 64), torch.randn(128, 64).T, torch.randn(128)
        product = (a[:, :, None] * b).sum(1)
        results = a @ b, torch.addmm(c, a, b), a[:5] @ b, torch.mm(a, b, out=torch.empty(96, 128))
        torch.testing.assert_close(results, (product, product + c, product[:5], product), rtol=1e-4, atol=1e-4)
    assert through_python == ["mm", "addmm", "mm", "mm.out"]
    assert sorted(counts().values()) == [(0, 5), (5, 0), (5, 0), (5, 0)]


@natively
def test_a_call_that_differs_in_any_way_is_not_taken_for_a_known_one(torch, enable):
    b, c = torch.randn(128, 64).T, torch.randn(96, 128)
    operands = [torch.randn(96, 64), torch.randn(96 * 64 + 1)[1:].view(96, 64), torch.randn(96, 72)[:, :64]]
    addends = [c, c[0], c[:, :1], c[0, 0], c.T.contiguous().T, torch.randn(96, 256)[:, ::2]]
    calls = [(c, a, alpha, beta) for a in operands for c in addends for alpha in (1, 0, -0.5) for beta in (1, 0, 2.5)]
    expected = [torch.addmm(c, a, b, alpha=alpha, beta=beta) for c, a, alpha, beta in calls]
    enable()
    for _ in range(2):
        results = [torch.addmm(c, a, b, alpha=alpha, beta=beta) for c, a, alpha, beta in calls]
        torch.testing.assert_close(results, expected, rtol=1e-4, atol=1e-4)
    # The other addends would take a copy, and the unaligned operand was not tuned.
    direct = [each for each in calls if any(each[0] is c for c in addends[:2]) and each[1] is not operands[1]]
    assert sum(each.served for each in rooftune.torch.report()) == 2 * len(direct)


@natively
def test_a_known_call_whose_result_overlaps_an_input_is_right(torch, enable, through_python):
    memory, b = torch.randn(2 * 96 * 128), torch.randn(128, 64).T
    a = memory[: 96 * 64].view(96, 64)
    expected = a @ b
    enable()
    for start in (96 * 128, 96 * 64, 96 * 64 - 4):
        torch.testing.assert_close(torch.mm(a, b, out=memory[start:][: 96 * 128].view(96, 128)), expected)
    assert len(through_python) == 2


@contextlib.contextmanager
def switched(torch, name, value):
    matmul = torch.backends.cuda.matmul
    if name == "allow_splitk":
        pytest.importorskip("torch", "2.10")
        name, value = f"allow_{value}_reduced_precision_reduction", (False, False)
    before = getattr(matmul, name)
    setattr(matmul, name, value)
    try:
        yield
    finally:
        setattr(matmul, name, before)


@contextlib.contextmanager
def no_tf32_guard(torch):
    """Constructs and destroys an at::NoTF32Guard."""
    native, guard = ctypes.CDLL(torch._C.__file__), ctypes.create_string_buffer(8)
    native._ZN2at11NoTF32GuardC1Ev(guard)
    try:
        yield
    finally:
        native._ZN2at11NoTF32GuardD1Ev(guard)


def are_served(a, b):
    """Twice, since the fast path takes the second call."""
    before = served_calls()
    a @ b, a @ b
    return {0: False, 2: True}[served_calls() - before]


def test_float32_follows_the_setting_of_tf32(torch, enable):
    exact, rounded = (torch.randn(96, 64), torch.randn(128, 64).T), (torch.randn(8, 32), torch.randn(32, 16))
    enable()
    assert (are_served(*exact), are_served(*rounded)) == (True, False)
    with switched(torch, "fp32_precision", "tf32"):
        assert (are_served(*exact), are_served(*rounded)) == (False, True)
    assert (are_served(*exact), are_served(*rounded)) == (True, False)


def test_tf32_is_not_used_where_pytorch_or_the_environment_forbids_it(torch, enable, monkeypatch):
    operands = torch.randn(8, 32), torch.randn(32, 16)
    enable()
    with switched(torch, "fp32_precision", "tf32"):
        for _ in range(2):
            with no_tf32_guard(torch):
                assert not are_served(*operands)
            assert are_served(*operands)
        monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
        assert not are_served(*operands)


@pytest.mark.parametrize(
    ("dtype", "switch", "value", "is_served"),
    [
        ("bfloat16", "allow_splitk", "bf16", False),
        ("float16", "allow_splitk", "fp16", False),
        ("float16", "allow_splitk", "bf16", True),
        ("float16", "allow_fp16_accumulation", True, False),
        ("bfloat16", "allow_bf16_reduced_precision_reduction", False, True),
    ],
)
def test_the_switches_of_16_bit_sums_are_followed(torch, enable, dtype, switch, value, is_served):
    operands = [torch.ones(shape, dtype=getattr(torch, dtype)) for shape in ((8, 32), (32, 16))]
    enable()
    assert are_served(*operands)
    with switched(torch, switch, value):
        assert are_served(*operands) == is_served
    assert are_served(*operands)


def test_deterministic_mode_keeps_the_kernels_and_their_bits(torch, enable, request):
    a, b = torch.randn(96, 64), torch.randn(128, 64).T
    enable()
    expected = a @ b
    request.addfinalizer(partial(torch.use_deterministic_algorithms, False))
    torch.use_deterministic_algorithms(True)
    assert (torch.equal(a @ b, expected), served_calls()) == (True, 2)


def test_a_failed_launch_is_an_error_and_never_a_change_of_kernel(torch, enable, monkeypatch):
    def fail(*arguments):
        raise rooftune.RooftuneError("out of memory")

    monkeypatch.setattr("doubles.gemm_backend.Launcher.bind", fail)
    enable()
    with pytest.raises(rooftune.RooftuneError, match="out of memory"):
        torch.randn(96, 64) @ torch.randn(128, 64).T


@natively
def test_threads_lose_no_call(torch, enable):
    a = torch.eye(3)
    enable()
    a @ a
    threads = [threading.Thread(target=lambda: [a @ a for _ in range(5000)]) for _ in range(4)]
    for act in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            act(thread)
    assert list(counts().values()) == [(0, 20_001)]


@natively
def test_it_can_be_turned_on_and_off_while_other_threads_multiply(torch, enable, tuned):
    a, library, right, done = torch.eye(3), rooftune.gemm.Library.load(tuned), [], threading.Event()

    def multiply():
        right.append(all(torch.equal(a @ a, a) for _ in iter(done.is_set, True)))

    threads = [threading.Thread(target=multiply) for _ in range(2)]
    for thread in threads:
        thread.start()
    for _ in range(300):
        rooftune.torch.enable(library)
    done.set()
    for thread in threads:
        thread.join()
    assert right == [True, True]


@natively
def test_a_launch_that_cannot_be_packed_is_served_from_python(torch, enable, monkeypatch):
    def refuse(*arguments):
        raise rooftune.RooftuneError("no room")

    monkeypatch.setattr("doubles.gemm_backend.NativeLaunch.packed", refuse)
    a, b = torch.randn(96, 64), torch.randn(128, 64).T
    expected = a @ b
    enable()
    torch.testing.assert_close([a @ b, a @ b], [expected] * 2, rtol=1e-4, atol=1e-4)
    [calls] = rooftune.torch.report()
    assert calls.served == 2
    assert calls.note.endswith("from Python: no room")


def test_a_pytorch_for_the_cpu_is_refused(torch, tuned, toy):
    if torch.version.cuda or torch.version.hip:
        pytest.skip("needs a PyTorch that was built for the CPU alone")
    with pytest.raises(rooftune.RooftuneError, match="no GPU kernels"):
        rooftune.torch.enable(tuned)


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false", "true", "g++ '"])
def test_a_missing_or_failing_compiler_gets_one_warning(torch, monkeypatch, capsys, tmp_path, compiler):
    from rooftune.torch import fast_path

    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setenv("ROOFTUNE_CACHE", str(tmp_path))
    assert fast_path.load.__wrapped__() is None
    assert capsys.readouterr().err.count("Install g++") == 1
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_gemms_work_quietly_from_the_start_to_the_last_exit_handler(torch):
    script = """import atexit, types
atexit.register(lambda: print((a @ a).item()))
import torch, rooftune.torch.router as router
router.DISPATCH_KEY, a = "CPU", torch.tensor([[3]])
kept = router.Router(types.SimpleNamespace(problems={}), lambda: None)"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout == "9\n"
    assert [line for line in done.stderr.splitlines() if "Compiling" not in line] == []


def test_a_report_prints_as_a_table():
    lines = str(Report([Calls("mm", "float32 2x3 @ 3x4", 7, 1, 1.25, None, "MT8")])).splitlines()
    assert lines[0] == "rooftune served 7 of 8 calls."
    assert lines[2].split()[-4:] == ["7", "1", "1.2", "MT8"]


def test_the_report_at_exit_is_short_however_many_sizes_there_were(torch, enable, tuned, monkeypatch, capsys):
    monkeypatch.setattr("atexit.register", (handlers := []).append)
    monkeypatch.setenv("ROOFTUNE_LIBRARY", str(tuned))
    rooftune.torch._enable_from_environment()
    print_report = handlers[-1]
    for rows in [*range(1, 101), 77]:
        torch.ones(rows, 3) @ torch.ones(3, 2)
    capsys.readouterr()
    print_report()
    lines = capsys.readouterr().err.splitlines()
    assert lines[0] == "rooftune served 0 of 101 calls."
    assert "77x3 @ 3x2" in lines[2]
    assert lines[42:] == ["and 60 more: print(rooftune.torch.report()) shows all"]
    assert len(str(rooftune.torch.report()).splitlines()) == 102


def test_the_hook_that_pytorch_calls_imports_nothing_unless_a_library_is_named(monkeypatch, tmp_path):
    script = "import sys, rooftune.torch as t; t._enable_from_environment(); assert 'msgspec' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
    monkeypatch.setenv("ROOFTUNE_LIBRARY", str(tmp_path))
    with pytest.raises(rooftune.RooftuneError, match=r"holds no library\.json"):
        rooftune.torch._enable_from_environment()


@pytest.mark.parametrize("moved", [None, "PWD", "OLDPWD"])
def test_a_relative_library_is_found_after_a_change_of_folder(tuned, tmp_path, monkeypatch, moved):
    monkeypatch.setattr(rooftune.torch, "_route", lambda *args: None)
    monkeypatch.setattr("atexit.register", lambda function: None)
    monkeypatch.setenv("ROOFTUNE_LIBRARY", tuned.name)
    monkeypatch.chdir(tmp_path if moved else tuned.parent)
    if moved:
        monkeypatch.setenv(moved, str(tuned.parent))
        (tmp_path / tuned.name).mkdir()
    rooftune.torch._enable_from_environment()
    assert os.environ["ROOFTUNE_LIBRARY"] == str(tuned)


def test_a_traced_program_gets_an_absolute_library(tuned, tmp_path, monkeypatch):
    monkeypatch.setenv("ROOFTUNE_LIBRARY", tuned.name)
    monkeypatch.chdir(tuned.parent)
    program = "sh", "-c", f'cd /; cd /; echo "$ROOFTUNE_LIBRARY" > {tmp_path}/seen'
    subprocess.run([sys.executable, "-m", "rooftune", "trace", "-o", tmp_path / "run", "--", *program], check=True)
    assert (tmp_path / "seen").read_text().strip() == str(tuned)


OPERATOR_SHAPES = """m,n,k,batch,trans_a,dtype,out_dtype,bias,activation,beta
16,8,32,3,N,f32,,no,,1
16,8,32,1,T,f32,,yes,relu,
16,24,32,1,T,f32,,yes,relu,
16,16,32,1,T,e4m3,f32,no,,
32,16,32,1,T,e4m3,f32,no,,
"""


@pytest.fixture(scope="module")
def operators(tmp_path_factory):
    root = tmp_path_factory.mktemp("operators")
    (root / "shapes.csv").write_text(OPERATOR_SHAPES)
    with pytest.MonkeyPatch.context() as patch:
        use_toy_backend(patch)
        patch.setattr("rooftune.torch.referee.make_referee", referee.Referee)
        assert cli("tune", root / "shapes.csv", "-o", root / "out", "--arch", "toy1", "--candidates", 1).status == 0
    return root / "out"


def is_served(torch, call):
    """Also checks the result against PyTorch's own."""
    before = served_calls()
    found = call()
    served, router = served_calls() - before, rooftune.torch._router._operators
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(router._replacement, "routes", {})
        patch.setattr(router, "_may_be_tuned", lambda a, b: False)
        torch.testing.assert_close(found, call(), rtol=1e-4, atol=1e-4)
    return bool(served)


@natively
def test_batches_with_an_addend_and_activations_are_served(torch, enable, operators, monkeypatch):
    c, a, b = torch.randn(3, 8, 16), torch.randn(3, 8, 32), torch.randn(3, 32, 16)
    bias, x, weight = torch.randn(16), torch.randn(40, 32), torch.randn(16, 32).T
    enable(operators)
    assert not is_served(torch, lambda: torch.baddbmm(c, a, b))  # It is too short.
    monkeypatch.setattr("rooftune.torch.operators.LEAST_US", 0)
    enable(operators)
    calls = [
        (True, lambda: torch.baddbmm(c, a, b, alpha=2, beta=-1)),
        (True, lambda: torch.baddbmm(c, a, b, out=torch.empty(3, 8, 16))),
        (False, lambda: torch.baddbmm(c[:2], a[:2], b[:2])),
        (False, lambda: torch.baddbmm(c, a, b, alpha=1e-40)),
        *[(rows <= 24, partial(torch._addmm_activation, bias, x[:rows], weight)) for rows in (8, 15, 24, 25)],
        (False, lambda: torch._addmm_activation(bias, x[:8], weight, use_gelu=True)),
    ]
    assert [is_served(torch, call) for _, call in calls] == [expected for expected, _ in calls]
    for wrong in (lambda: torch.baddbmm(c, a, b[:1]), lambda: torch.baddbmm(c.double(), a, b), lambda: c.baddbmm(a, a)):
        with pytest.raises(RuntimeError):
            wrong()


@natively
def test_fp8_has_fast_sums_only_on_request_and_a_gain_only_over_the_same_kernel(torch, enable, operators, tmp_path):
    def call(columns, depth, *, by_rows=False, fast=False):
        a, b = (torch.randn(rows, depth).to(torch.float8_e4m3fn) for rows in (16, columns))
        scales = (torch.rand(16, 1), torch.rand(1, columns)) if by_rows else (torch.rand(()), torch.rand(()))
        return is_served(
            torch, partial(torch._scaled_mm, a, b.T, *scales, out_dtype=torch.float32, use_fast_accum=fast)
        )

    def by_rows(size):
        if size["m"] == 32:
            size["baseline"]["library"] += " by rows"

    enable(rewritten(operators, tmp_path / "library", 2, by_rows))
    assert [call(16, 32), call(16, 32, by_rows=True), call(32, 32), call(32, 32, by_rows=True)] == [
        True,
        True,
        False,
        True,
    ]
    index = shutil.copytree(operators, tmp_path / "fast") / "library.json"
    index.write_text(index.read_text().replace('"input": "e4m3",', '"input": "e4m3", "fast_sums": true,'))
    enable(index.parent)
    assert [call(16, 32), call(16, 32, fast=True)] == [False, True]
    enable(rewritten(operators, tmp_path / "uncompared", 2, lambda size: size.pop("baseline")))
    assert not call(16, 32)
