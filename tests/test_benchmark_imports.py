"""The benchmarks are too slow to run as tests, so this checks the names that they import."""

import ast
import pkgutil

import pytest

from tests.commands import ROOT

BENCHMARKS = sorted((ROOT / "benchmarks").glob("*.py"))


@pytest.mark.parametrize("path", BENCHMARKS, ids=lambda path: path.stem)
def test_a_benchmark_imports_only_names_that_exist(path):
    missing = []
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("albert_prep", "tests")):
            for alias in node.names:
                try:
                    pkgutil.resolve_name(name := f"{node.module}.{alias.name}")
                except AttributeError:
                    missing.append(name)
                except ModuleNotFoundError as error:  # an extra, such as PyTorch, may be absent
                    if error.name.startswith(("albert_prep", "tests")):
                        missing.append(name)
    assert missing == []
