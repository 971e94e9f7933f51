"""How lists, logs and configs name the kinds of problem beyond a strided batch of real matrices."""

import pytest
import yaml
from blas_logs import cublas, matmul

from rooftune import RooftuneError
from rooftune.gemm.inputs.sources import read_inputs


@pytest.fixture
def read(tmp_path):
    def read(text, dtype=None, name="input.txt"):
        (tmp_path / name).write_text(text + "\n")
        request = read_inputs([tmp_path / name], dtype)
        read.notes, read.names = request.notes, [group.name for group in request.groups]
        return [problem for group in request.groups for problem in group.problems]

    return read


@pytest.mark.parametrize(
    ("text", "name", "label"),
    [
        ("64x32x16 complex64", "Cijk_Ailk_Bljk_CB", "64x32x16"),
        ("64x32x16 torch.cdouble CN", "Cijk_AlikC_Bljk_ZB", "64x32x16"),
        ("64x32x16 f32 CN", "Cijk_Alik_Bljk_SB", "64x32x16"),
        ("64x32x16 np.complex128 conj_b", "Cijk_Ailk_BljkC_ZB", "64x32x16"),
        ("8x8x8 f64 batch 1000 pointers", "Cijk_Ailk_Bljk_DB_GB", "8x8x8 batch 1000"),
        ("m,n,k,dtype,trans_a,trans_b,pointers\n4,5,6,c64,R,C,yes", "Cijk_AilkC_BjlkC_CB_GB", "4x5x6"),
        ("m,n,k,dtype,use_fast_accum\n4,5,6,e4m3,true", "Cijk_Ailk_Bljk_F8BS_BH_Fast", "4x5x6"),
        ("m,n,k,dtype,fast_sums\n4,5,6,f32,true", "Cijk_Ailk_Bljk_SB", "4x5x6"),
        ("4x5x6 e4m3 TN scale_blocks=128x1", "Cijk_Alik_Bljk_F8BS_BH_Blocks128x1", "4x5x6"),
        ("64x512x32 bf16 TN groups 8", "Cijk_Alik_Bljk_BBS_BH_GroupedN", "64x512x32 in 8 groups"),
        ("m,n,k,dtype,groups,grouped\n4,5,6,f16,3,k", "Cijk_Ailk_Bljk_HHS_BH_GroupedK", "4x5x6 in 3 groups"),
        ("m,n,k,dtype,groups,grouped,epilogue,einsum\n4,5,6,f32,1,no,none,ij", "Cijk_Ailk_Bljk_SB", "4x5x6"),
        ("m,n,k,dtype,epilogue\n4,5,6,f32,gelu", "Cijk_Ailk_Bljk_SB_GELU", "4x5x6"),
        ("rocblas-bench -f gemm -r f32_c --transposeB C", "Cijk_Ailk_BjlkC_CB", "128x128x128"),
        ("rocblas-bench -f gemm_batched -r z --batch_count 7", "Cijk_Ailk_Bljk_ZB_GB", "128x128x128 batch 7"),
        ("hipblaslt-bench --batch_mode 1 --batch_count 3", "Cijk_Ailk_Bljk_HHS_BH_GB", "128x128x128 batch 3"),
        ("GemmTunableOp_c10::complex<double>_CN,cn_1_2_3", "Cijk_AlikC_Bljk_ZB", "1x2x3"),
        (cublas("cublasZgemm_v2", transa="CUBLAS_OP_C(2)"), "Cijk_AlikC_Bljk_ZB", "96x40x24"),
        (cublas("cublasCgemmBatched", batchCount=9), "Cijk_Alik_Bljk_CB_GB", "96x40x24 batch 9"),
        (
            cublas("cublasGemmEx", computeType="CUBLAS_COMPUTE_32F", **{f"{x}type": "CUDA_C_32F" for x in "ABC"}),
            "Cijk_Alik_Bljk_CB",
            "96x40x24",
        ),
        (matmul("transa=OP_C").replace("R_16BF", "C_32F"), "Cijk_AlikC_Bljk_CB", "96x40x24"),
        (matmul().replace(" ld=", " batchMode=POINTER_ARRAY ld="), "Cijk_Alik_Bljk_BBS_BH_GB", "96x40x24"),
        (matmul("transa=OP_T fastAccum=1", inputs="8F_E4M3"), "Cijk_Alik_Bljk_F8BS_BH_Fast", "96x40x24"),
        (
            matmul("transa=OP_T aScaleMode=BLK128x128_32F bScaleMode=VEC128_32F", inputs="8F_E4M3"),
            "Cijk_Alik_Bljk_F8BS_BH_Blocks128x1",
            "96x40x24",
        ),
    ],
)
def test_a_kind_is_named(read, text, name, label):
    (problem,) = read(text)
    assert (problem.type.name, problem.label) == (name, label)


def test_an_imaginary_beta_reads_c(read):
    (problem,) = read("rocblas-bench -f gemm -r f64_c --beta 0 --betai 2")
    assert problem.beta == 2


def test_a_program_and_a_skew(read):
    fused, grouped = read(
        'm,n,k,epilogue,groups,skew\n8,8,8,"b: per_column; return gelu(ab + b)",,\n8,8,8,,4,120', "f16"
    )
    assert [operand.dtype for operand in fused.type.fused.operands] == ["f16"]
    assert (grouped.batch, grouped.skew) == (4, 120)


@pytest.mark.parametrize(
    "text",
    [
        "bmk,bkn->bmn b=3 m=64 k=32 n=16 f32",
        "scores: bmk, bkn -> bmn  3x64x32 3x32x16 dtype=float32",
        'einsum("bmk,bkn->bmn") (3, 64, 32), (3, 32, 16) f32',
        'einsum,extents,dtype\n"bmk,bkn->bmn",b=3 m=64 k=32 n=16,f32',
        "m;n;k;einsum;extents;dtype\n;;;...mk,...kn;3x64x32 3x32x16;f32",
    ],
)
def test_the_ways_to_write_a_contraction(read, text):
    (problem,) = read(text)
    assert (problem.type.name, problem.m, problem.n, problem.k, problem.batch) == (
        "Cijk_Ailk_Bljk_SB_TC",
        16,
        64,
        32,
        3,
    )
    assert not read.notes


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("ij,jk->ik i=4 j=5", "Give each index once"),
        ("ij,jk->ik i=4 j=5 k=6 k=7", "Give each index once"),
        ("ij,jk->ik 4x5 6x7", "j is 5 in a and 6 in b"),
        ("ij,jk->iz 4x5 5x7", "z stands in the result and in neither"),
        ("ij,jk,kl->il 4x5 5x7 7x2", "3 operands"),
        ("ij,jk->ik 4x5 5x7 TN", "also trans_a"),
        ("ij,jk->ik 4x5 5x7 gelu", "contractions with gelu"),
        ("ij,jk->ik 4x5 5x7 sparse", "sparse"),
        ("4x5x6 complex32", "a complex type other than"),
        ("4x5x6 c64 bias", "complex numbers with a bias"),
        ("4x5x6 groups=3 skew=2000", "skew"),
        ("4x5x6 groups=3 beta=1", "beta with groups"),
        ('m,n,k,groups,grouped,epilogue\n4,5,6,3,k,"relu(ab)"', "fused epilogue with groups along K"),
        ('m,n,k,groups,epilogue\n4,5,6,3,"column_sum(ab)"', "reductions of columns with groups"),
        ("4x5x6 grouped=k", "number of groups"),
        ("4x5x6 e4m3 scale_blocks=32x1", "block scaling"),
    ],
)
def test_mistakes_and_what_is_lacking(read, text, words):
    with pytest.raises(RooftuneError, match=words):
        read(text, "bf16")


def contraction_config(sizes, **keys):
    kind = {"OperationType": "TensorContraction", "DataType": "s", "NumIndicesC": 3}
    kind |= {"IndexAssignmentsA": [0, 3, 2], "IndexAssignmentsB": [3, 1, 2]} | keys
    return yaml.safe_dump({"BenchmarkProblems": [[kind, {"BenchmarkFinalParameters": [{"ProblemSizes": sizes}]}]]})


def strides_of(problem):
    groups = problem.indices.m, problem.indices.n, problem.indices.k, problem.indices.batch
    return {index.extent: (index.a, index.b, index.c, index.d) for group in groups for index in group}


def test_tensiles_contraction_with_constant_and_given_strides(read):
    sizes = [{"Exact": [196, 8, 16, 32]}, {"Exact": {"sizes": [196, 8, 16, 32], "stridesA": [-1, 200, -1]}}]
    packed, padded = read(contraction_config(sizes, SetConstStrideB=[[2, 0]]), name="config.yaml")
    assert set(read.names) == {"Cijk_Ailk_Bljk_SB"}
    assert strides_of(packed) == {
        196: (1, 0, 1, 1),
        8: (0, 32, 196, 196),
        16: (6272, 0, 1568, 1568),
        32: (196, 1, 0, 0),
    }
    assert (packed.label, strides_of(padded)[16][0]) == ("196x8x32 batch 16 (ilk,ljk->ijk)", 6400)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"IndexAssignmentsB": [1, 2]}, "index 3 is missing"),
        ({"IndexAssignmentsA": [0, 0, 3]}, "different indices"),
        ({"NumIndicesC": 6}, "index 4 is missing"),
        ({"SetConstStrideA": [[1, 0]]}, "an index of that tensor"),
        ({"StridedBatched": False}, "contractions with batches by pointer"),
        ({"MirrorDimsA": [3]}, "mirrored"),
    ],
)
def test_a_bad_contraction_is_refused(read, keys, words):
    with pytest.raises(RooftuneError, match=words):
        read(contraction_config([{"Exact": [4, 5, 6, 7]}], **keys), name="config.yaml")
