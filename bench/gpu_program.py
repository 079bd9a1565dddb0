"""Add up what a compiled GPU program does, from its text and the trips of its loops."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

LAUNCHES = {"fusion", "custom-call", "copy", "sort", "cholesky", "triangular-solve"}
ARITHMETIC = {
    *("add", "subtract", "multiply", "divide", "maximum", "minimum", "clamp", "compare"),
    *("exponential", "exponential-minus-one", "log", "power", "sqrt", "rsqrt", "tanh"),
}
# For a matrix of side n, in n³ (Golub and Van Loan, 2013).
FACTORISATIONS = {"potrf": 1 / 3, "cholesky": 1 / 3, "getrf": 2 / 3, "geqrf": 4 / 3, "syev": 9}


class Work(NamedTuple):
    """Kernels launched, times that the host waits, and FLOPs in and outside matrix products."""

    launches: float = 0
    waits: float = 0
    product_flops: float = 0
    other_flops: float = 0


class _Instruction(NamedTuple):
    kind: str
    shape: list[int]
    operands: list[str]
    details: str


def _parse(body: str) -> dict[str, _Instruction]:
    """A computation's instructions by name. One with several results has the first one's shape."""
    pattern = r"^ *(?:ROOT )?%(\S+) = \(*\w+\[([\d,]*).*?[\])}] ([a-z-]+)\((.*?)\)(.*)$"
    return {
        name: _Instruction(kind, _numbers(shape), re.findall(r"%([\w.-]+)", operands), details)
        for name, shape, kind, operands, details in re.findall(pattern, body, re.M)
    }


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def _flops(instruction: _Instruction, operands: list[list[int]]) -> Work:
    kind, shape, _, details = instruction
    target = re.search(r'custom_call_target="([^"]+)', details)
    name, size = target[1].lower() if target else kind, math.prod(shape)
    if summed := re.search(r'lhs_contracting_dim\w+"?[=:][{[]([^]}]*)', details):
        return Work(product_flops=2 * size * math.prod(operands[0][i] for i in _numbers(summed[1])))
    if "triangular" in name:
        return Work(other_flops=size * operands[0][-1])
    for method, share in FACTORISATIONS.items():
        if method in name:
            return Work(other_flops=share * math.prod(operands[0]) * min(operands[0][-2:]))
    if kind == "reduce":
        return Work(other_flops=math.prod(operands[0]) * len(operands) / 2)
    return Work(other_flops=size * (kind in ARITHMETIC))


def count_work(program: str, runs: Callable[[str, int], float]) -> Work:
    """The work of one call.

    The host waits whenever it has to read a condition: at each branch, and before each trip and
    after the last of a loop whose length the compiler does not know.

    Args:
        program: The compiled program's text.
        runs: How often a body runs, on average, each time that its loop or branch is reached. It
            is given the operation's name, and the body's place counted from the last.
    """
    found = re.findall(r"^(ENTRY )?%([\w.-]+) [^\n]*\{\n(.*?)^\}", program, re.M | re.S)
    bodies = {name: _parse(body) for _, name, body in found}

    def work_of(name: str) -> np.ndarray:
        total = np.zeros(len(Work._fields))
        for instruction in bodies[name].values():
            kind, _, operands, details = instruction
            called = re.findall(r"%([\w.-]+)", details.split("metadata=")[0])
            called = [callee for callee in called if callee in bodies]
            label = "".join(re.findall(r'op_name="([^"]*)"', details))
            if kind == "while":
                known = re.search(r'known_trip_count":\{"n":"(\d+)', details)
                trips = int(known[1]) if known else runs(label, 0)
                total += trips * sum(map(work_of, called)) + Work(waits=0 if known else trips + 1)
            elif kind == "conditional":
                last_first = called if "true_computation" in details else called[::-1]
                total += Work(waits=1)
                total += sum(runs(label, i) * work_of(one) for i, one in enumerate(last_first))
            elif kind in ("call", "fusion", "async-start"):
                inner = Work(*work_of(called[0]))
                total += inner._replace(launches=1) if kind == "fusion" else inner
            else:
                shapes = [bodies[name][one].shape for one in operands if one in bodies[name]]
                total += _flops(instruction, shapes)._replace(launches=kind in LAUNCHES)
        return total

    return Work(*work_of(next(name for entry, name, _ in found if entry)))
