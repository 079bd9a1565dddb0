"""Imports follow the table in docs/architecture.md, and the core needs no extra."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import jaxsvm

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
        names -= {owner, "__version__", *jaxsvm.__all__} - {"kernels", "metrics", "soft"} | {owner}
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
extras = {"sklearn", "pandas", "matplotlib", "pyarrow", "optax", "scipy.linalg"}
assert not extras & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_few_modules_lie_at_the_top_and_only_documented_ones_are_public():
    assert len([*(ROOT / "jaxsvm").glob("*.py")]) <= 10
    modules = [file.relative_to(ROOT).with_suffix("").parts for file in ROOT.glob("jaxsvm/**/*.py")]
    public = {parts for parts in modules if not any(part.startswith("_") for part in parts)}
    assert public == {("jaxsvm", "kernels")}


def test_the_edges_never_touch_a_job():
    for file in (
        f for edge in ("cli", "sklearn", "plot") for f in ROOT.glob(f"jaxsvm/{edge}/**/*.py")
    ):
        assert not re.search(r"_fit\.(job|arguments|schedule|batch)\b", file.read_text("utf-8"))
