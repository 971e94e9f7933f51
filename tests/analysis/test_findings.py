"""Findings on real recordings of kernels whose limit is known, and what must hold for any evidence."""

import math
import re
from functools import cache

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import RECORDINGS, ROOT, cli

import rooftune
from rooftune.analysis.findings import Evidence, findings
from rooftune.inputs.documents import load_yaml
from rooftune.metrics.catalog import catalog_for
from rooftune.metrics.definitions import DATA, MetricFile
from rooftune.metrics.neutral import NEUTRAL_METRICS
from rooftune.run import store
from rooftune.run.join import replace_columns
from rooftune.run.recording import Recording

PYTORCH = ROOT / "tests/recordings/pytorch_ops"


@cache
def kernels(path):
    return rooftune.open(path).kernels()


def kernel(path, part_of_name):
    (found,) = (each for each in kernels(path) if part_of_name in each["name"])
    return found


@pytest.mark.parametrize(
    ("recording", "name", "first"),
    [
        ("bottlenecks", "stream_copy", "memory-bound"),
        ("bottlenecks", "strided_read", "uncoalesced-access"),
        ("bottlenecks", "fma_chain", "compute-bound"),
        ("bottlenecks", "column_sum", "bank-conflicts"),
        ("bottlenecks", "few_blocks", "small-grid"),
        ("bottlenecks", "lane_branch", "divergence"),
        ("limits", "spilled_state", "register-spills"),
        ("limits", "shared_hog", "low-occupancy"),
        ("limits", "pointer_chase", "latency-bound"),
        ("limits", "atomic_sum", "atomic-contention"),
        ("limits", "uneven_grid", "small-grid"),
        ("limits", "one_long_block", "load-imbalance"),
        ("limits", "naive_transpose", "uncoalesced-access"),
        ("limits", "tiled_transpose<0>", "bank-conflicts"),
        ("limits", "tiled_transpose<1>", "memory-bound"),
    ],
)
def test_the_first_finding_is_the_planted_limit(recording, name, first):
    found = kernel(RECORDINGS / recording, name)
    assert found["findings"][0]["id"] == first
    assert found["unchecked"] == []


@pytest.mark.parametrize("faulty", ["naive_transpose", "tiled_transpose<0>"])
def test_the_real_gain_of_a_fix_lies_within_its_bound(faulty):
    before, after = (kernel(RECORDINGS / "limits", name) for name in (faulty, "tiled_transpose<1>"))
    assert 1.3 < before["time_ns"] / after["time_ns"] <= before["findings"][0]["max_speedup"]


@pytest.mark.parametrize(
    ("path", "name"),
    [
        (RECORDINGS / "bottlenecks", "stream_copy"),
        (RECORDINGS / "bottlenecks", "fma_chain"),
        (PYTORCH, "nvjet_sm90_tst_256x128"),
        (PYTORCH, "f32f32_tf32f32"),  # All of its little L1 traffic is local memory.
    ],
)
def test_a_kernel_at_its_limit_is_told_so_and_nothing_more(path, name):
    assert [finding["at_limit"] for finding in kernel(path, name)["findings"]] == [True]


@pytest.mark.parametrize(
    ("name", "roof", "side"),
    [
        ("nvjet_sm90_tst_256x128", "tensor_bf16", 4096),
        ("nvjet_sm90_hsh", "tensor_fp16", 4096),
        ("f32f32_tf32f32", "tensor_tf32", 4096),
        ("f64f64", "tensor_fp64", 2048),
        ("i16832gemm", "tensor_int8", 4096),
        ("nvjet_sm90_qqtst", "tensor_fp8", 4096),
        ("f32f32_f32f32", "fp32", 4096),
    ],
)
def test_counted_operations_are_those_of_the_product(name, roof, side):
    found = kernel(PYTORCH, name)
    rates = {each["name"]: each["per_second"] for each in found["roofline"]["roofs"]}
    assert rates[roof] * found["time_ns"] / 1e9 == pytest.approx(2 * side**3, rel=2e-3)


def test_a_copy_is_not_credited_with_arithmetic_or_shared_memory():
    copy = kernel(PYTORCH, "gpu_kernel_impl_nocast")["roofline"]
    assert copy["operations_per_second"] == 0
    assert "set registers" in copy["note"]
    roofs = kernel(RECORDINGS / "bottlenecks", "stream_copy")["roofline"]["roofs"]
    assert [roof["name"] for roof in roofs] == ["dram", "l2", "l1"]


@pytest.mark.parametrize(("longer", "expected"), [(1, ["uncoalesced-access"]), (100, [])])
def test_short_launches_give_no_verdict_on_long_ones_that_have_no_counters(longer, expected, tmp_path):
    recording = store.load(RECORDINGS / "bottlenecks")
    dispatches, counters = recording.table("dispatches"), recording.table("counters")
    row = next(row for row, name in enumerate(dispatches["kernel"].to_pylist()) if "strided_read" in name)
    time = dispatches["duration_ns"][row].as_py()
    both = replace_columns(
        dispatches.take([row, row]), id=pa.array([0, 1]), duration_ns=pa.array([time, longer * time])
    )
    store.save(Recording.of(recording.info, dispatches=both, counters=counters.take([row, None])), tmp_path)
    (found,) = kernels(tmp_path)
    assert [finding["id"] for finding in found["findings"]][:1] == expected
    assert ("uncoalesced-access" in found["unchecked"]) == (not expected)


@pytest.mark.parametrize("width", [80, 120])
def test_each_kernel_takes_one_line_of_the_table(monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    lines = cli("analyze", PYTORCH).out.splitlines()
    assert [line.split()[0] for line in lines[4:14]] == [str(rank) for rank in range(10)]
    assert max(map(len, lines)) <= width


@pytest.mark.parametrize(
    ("name", "is_unaligned"),
    [
        ("75_tensorop_bf16_s1688gemm_bf16_256x128_tn_align1", True),
        ("80_tensorop_f16_s16816gemm_relu_f16_128x128_32x4_nt_align4", True),
        ("80_wmma_tensorop_h161616gemm_32x32_32x1_nn_align2", True),
        ("80_tensorop_s1688gemm_128x128_32x3_nn_align1", True),
        ("80_tensorop_i16832gemm_s8_128x64_128x3_tn_align4", True),
        ("80_tensorop_bf16_s16816gemm_bf16_256x128_64x3_tn_align8", False),
        ("80_tensorop_s1688bf16gemm_128x128_32x3_nn_align4", False),
        ("80_tensorop_i16832gemm_s8_128x64_128x3_tn_align16", False),
        ("80_tensorop_d884gemm_64x32_16x4_nn_align1", False),
        ("80_simt_sgemm_256x128_8x4_nn_align1", False),
    ],
)
def test_a_librarys_unaligned_gemm_gets_advice_that_its_caller_can_follow(name, is_unaligned, tmp_path):
    recording = store.load(RECORDINGS / "bottlenecks")
    dispatches = recording.table("dispatches")
    names = pa.array([f"void cutlass::Kernel2<cutlass_{name}>(Params) {each}" for each in dispatches["kernel"]])
    renamed = replace_columns(dispatches, kernel=names)
    store.save(Recording.of(recording.info, dispatches=renamed, counters=recording.table("counters")), tmp_path)
    found = (finding for each in kernels(tmp_path) for finding in each["findings"])
    (advice,) = {finding["advice"] for finding in found if finding["id"] == "uncoalesced-access"}
    assert "library" in advice
    assert ("16 bytes" in advice, "contiguous" in advice) == (is_unaligned, not is_unaligned)


def figure(name):
    is_count = name.endswith(("_bytes", "_ops", "_moved", "_needed")) or name in ("compute_units", "warp_size")
    return st.integers(0, 1 << 40).map(float) if is_count else st.integers(0, 120).map(lambda n: n / 100)


sizes = st.none() | st.integers(0, 1 << 24).map(float)
FOREIGN_WORDS = {
    "sm_90": r"wavefront|workgroup|\bCUs?\b|LDS|VGPR|HBM|MFMA|scratch",
    "gfx942": r"(?<!num_)[Ww]arp|(?<!\$)block|\bSMs?\b|shared.memory|local memory|tensor|DRAM",
}


@pytest.mark.parametrize("arch", FOREIGN_WORDS)
@given(
    st.fixed_dictionaries({}, optional={name: figure(name) for name in NEUTRAL_METRICS}),
    st.tuples(*[sizes] * 5),
    st.sampled_from(["user", "triton", "library"]),
)
def test_any_evidence_gives_whole_findings_in_the_vendors_words(arch, neutral, launch, author):
    catalog = catalog_for(arch)
    found = findings(Evidence(neutral, *launch, None, catalog.words, catalog.advice, author, l2_bytes=1e6))
    ranges = [(*finding.expected_speedup, finding.max_speedup) for finding in found]
    assert all(1 <= low <= high <= min(3 * low, most) for low, high, most in ranges)
    assert len({finding.id for finding in found}) == len(found)
    assert all(finding.evidence and finding.advice and 1 <= finding.max_speedup < math.inf for finding in found)
    assert not any(finding.at_limit for finding in found[1:])
    assert not re.search(rf"\$|{FOREIGN_WORDS[arch]}", " ".join(f"{each.evidence} {each.advice}" for each in found))


def test_each_vendor_has_its_own_advice_for_every_case():
    nvidia, amd = (load_yaml(DATA / vendor / "advice.yaml", MetricFile).advice for vendor in ("nvidia", "cdna"))
    assert nvidia.keys() == amd.keys()
    assert not re.search(FOREIGN_WORDS["sm_90"], " ".join(nvidia.values()))
    assert not re.search(FOREIGN_WORDS["gfx942"], " ".join(amd.values()))
    assert catalog_for("gfx1030").advice.items() >= amd.items()


def test_a_users_file_changes_words_advice_and_neutral_metrics(tmp_path):
    own = tmp_path / "mine.yaml"
    own.write_text("words: {warp: gang}\nadvice: {divergence: 'Ask {0} $width, $x'}\nideas: {active_lanes: 0.125}")
    shown = cli("analyze", RECORDINGS / "bottlenecks", "-k", "lane_branch", "--metrics", own).out
    assert "On average 4.0 of a gang's 32 threads" in shown
    assert "Ask {0} 32, $x" in shown


@pytest.mark.parametrize(("name", "unit"), [("nvjet_sm90_hsh", "TFLOP/s"), ("i16832gemm", "TOP/s")])
def test_only_integer_work_is_given_in_operations(name, unit):
    assert set(re.findall(r"T\w*OP/s", cli("analyze", PYTORCH, "-k", name).out)) == {unit}


def test_the_analysis_names_no_architecture_counter_or_opcode():
    vendors = r"""["'](sm_|gfx)|__\w+\.(sum|avg)|\b(SQ|TCC|TCP|GRBM)_|s_waitcnt|cutlass"""
    files = (ROOT / "src/rooftune/analysis").rglob("*.py")
    assert [path for path in files if "timeline" not in path.parts and re.search(vendors, path.read_text())] == []
