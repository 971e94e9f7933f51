"""Imports point back along the flow of data that docs/architecture.md draws, and never in a circle."""

import ast
import graphlib
import subprocess
import sys

import pytest
from support import ROOT

from rooftune import _MODULES
from rooftune.cli import COMMANDS
from rooftune.formats import READERS

PACKAGE = ROOT / "src/rooftune"
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
BY_NAME = {
    "rooftune.formats": [f"rooftune.{name}" for name in READERS],
    "rooftune.cli": [f"rooftune.cli.{name}" for name in COMMANDS.values()],
}
"""Imports through importlib, which the syntax does not show."""
GUEST = "rooftune.torch.detail"
"""It runs in the traced program's Python under another name, and so has relative imports."""
SHARED = {path.stem for path in PACKAGE.glob("[a-z]*.py")} - {"formats"}
MAY_IMPORT = {
    **dict.fromkeys([*sorted(SHARED), "inputs", "run"], ""),
    "cuda": "run",
    "hardware": "run cuda",
    "hip": "hardware",
    "metrics": "inputs hardware",
    "isa": "run",
    "instrument": "isa",
    "importers": "inputs run hardware isa",
    "record": "inputs run hardware cuda hip metrics isa importers instrument",
    "formats": "run importers record",
    "gemm/problem": "run",
    "gemm/fusion": "run gemm/problem",
    "analysis": "run hardware metrics isa gemm/problem gemm/fusion",
    "gemm": "inputs run hardware cuda hip gemm/problem gemm/fusion formats analysis",
    "torch": "gemm gemm/problem gemm/fusion",
    "report": "run hardware metrics analysis gemm gemm/problem gemm/fusion record instrument",
    "api": "run hardware metrics importers formats record instrument analysis gemm torch report",
    "cli": "api report analysis",
}


def part_of(name):
    """The definition of a GEMM and the finding of fusions lie before the analysis, and the rest of gemm/ after it."""
    part = "/".join(name.split(".")[1:3])
    return part if part in ("gemm/problem", "gemm/fusion") else part.partition("/")[0]


def imported(module):
    """The project's modules that a module imports anywhere: at its top, in a function, or for types only."""
    names = list(BY_NAME.get(module, ()))
    for node in ast.walk(ast.parse(FILES[module].read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level or module.startswith(GUEST), f"{module} has a relative import"
            source = ".".join(filter(None, [GUEST * node.level, node.module]))
            names += [full if (full := f"{source}.{a.name}") in FILES else source for a in node.names]
    return {name for name in names if name in FILES} - {module}


IMPORTS = {module: imported(module) for module in FILES}


def test_every_part_has_a_rule():
    assert set(map(part_of, FILES)) - {"", "__main__"} == set(MAY_IMPORT)


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_a_part_imports_only_what_lies_before_it(part):
    allowed = {part, *SHARED, *MAY_IMPORT[part].split()}
    pairs = [(module, name) for module in FILES if part_of(module) == part for name in IMPORTS[module]]
    assert [pair for pair in pairs if part_of(pair[1]) not in allowed] == []


@pytest.mark.parametrize("graph", [IMPORTS, {part: may.split() for part, may in MAY_IMPORT.items()}])
def test_there_is_no_circle_among_modules_or_parts(graph):
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)


@pytest.mark.parametrize("module", [module for module in FILES if module.startswith(GUEST)])
def test_what_runs_in_a_traced_program_needs_only_python_3_10_and_torch(module):
    nodes = list(ast.walk(ast.parse(FILES[module].read_bytes(), feature_version=(3, 10))))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    assert {name.partition(".")[0] for name in names} <= {"torch", *sys.stdlib_module_names}


def test_the_lazy_names_are_those_that_type_checkers_see():
    assert {f"rooftune.{module}" for module in _MODULES} <= IMPORTS["rooftune"]


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, rooftune; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {"numpy", "pyarrow", "typer", "torch", "rooftune.api"}.isdisjoint(loaded)
