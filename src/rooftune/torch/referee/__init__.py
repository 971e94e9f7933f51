"""Times a library's kernels against PyTorch's own code, for `tune`, in a worker process."""

import os
from importlib.util import find_spec
from pathlib import Path

from rooftune.errors import RooftuneError

_REMEDY = "Repeat the command in the environment of the program."
_NO_PYTORCH = f"this Python has no PyTorch. {_REMEDY}"


def obstacle() -> str:
    """Why no referee could start, as far as that shows without importing PyTorch. Or else nothing."""
    return "" if find_spec("torch") else _NO_PYTORCH


def make_referee(library: Path, ordinal: int) -> object:
    """The worker's subject. `gemm/tuning/referees.py` lists its methods."""
    os.environ.pop("ROOFTUNE_LIBRARY", None)  # The user's shell may name an earlier library.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Several of these workers run side by side.
    try:
        import torch
    except ImportError as error:
        raise RooftuneError(_NO_PYTORCH) from error
    if not torch.cuda.is_available():
        raise RooftuneError(f"PyTorch {torch.__version__} finds no GPU. {_REMEDY}")
    from rooftune.torch.referee.referee import Referee

    torch.cuda.set_device(ordinal)
    return Referee(library, torch.device("cuda", ordinal))
