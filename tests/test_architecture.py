"""Imports follow the table in docs/architecture.md, and the core needs no extra."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def imports():
    """For each top-level module or package, the others that it imports."""
    found = {}
    for file in (ROOT / "jaxsvm").rglob("*.py"):
        owner = file.relative_to(ROOT / "jaxsvm").parts[0].removesuffix(".py")
        names = found.setdefault(owner, set())
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "jaxsvm":
                names.update(node.module.split(".")[1:2] or (alias.name for alias in node.names))
        names -= {owner, "__version__"}
    return {owner: names for owner, names in found.items() if not owner.startswith("__")}


def test_imports_point_down_the_table():
    cells = re.findall(r"^\| (`[^|]*) \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.M)
    depth = {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)", cell)}
    found = imports()
    assert set(found) == set(depth)
    assert not [
        (owner, n) for owner, names in found.items() for n in names if depth[n] < depth[owner]
    ]
    graphlib.TopologicalSorter(found).prepare()


def test_importing_loads_no_extra_and_changes_no_setting():
    script = """
import sys, jax
before = dict(jax.config.values)
import jaxsvm
assert before.items() <= jax.config.values.items()
assert not {"sklearn", "pandas", "matplotlib", "duckdb"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
