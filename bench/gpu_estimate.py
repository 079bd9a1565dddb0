"""Estimate what an H100 would be asked to do for each large job. It needs jax[cuda13], but no GPU.

The job is compiled at its full size, which gives the work in each loop and branch. A smaller copy
then runs on the CPU, with the accelerator's layout shrunk to match, and counts how often each runs.
"""

import contextlib
import os
import re
import sys
import traceback
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax

from bench.cards import as_if_on, compile_for
from bench.gpu_program import Work, count_work
from bench.large_jobs import JOBS, LargeJob
from bench.report import Row, Verdict
from jaxsvm._backend import memory
from jaxsvm._backend.xla import ACCELERATOR, Backend
from jaxsvm._data import dense
from jaxsvm._problem.kernel import KernelProblem
from jaxsvm._problem.linear import LinearProblem

CARD = "H100"
# Where each of these functions takes its bodies, with a false branch before a true one.
BODIES = {"while_loop": slice(1, 2), "fori_loop": slice(2, 3), "cond": slice(2, 0, -1)}
REACHED = -1


def _site() -> str:
    """A name for the calling line and the numerical code above it, which no size changes."""
    *outer, caller = traceback.extract_stack()[:-2]
    frames = [frame for frame in outer if re.search(r"jaxsvm._(solvers|problem)", frame.filename)]
    return f"site{zlib.crc32(str([frame[:2] for frame in (*frames, caller)]).encode())}"


@contextlib.contextmanager
def _marking_loops(counts: Counter[tuple[str, int]] | None) -> Iterator[None]:
    """Name each loop and branch that is traced, and have it add its runs to any `counts`."""

    def counted(body: Callable[..., Any], site: str, place: int) -> Callable[..., Any]:
        def run_body(*arguments: Any, **keywords: Any) -> Any:
            if counts is not None:
                jax.debug.callback(lambda: counts.update([(site, place)]))
            return body(*arguments, **keywords)

        return run_body

    def marked(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*given: Any, **keywords: Any) -> Any:
            site, arguments = _site(), list(given)
            holder, at = (
                (list(given[1]), slice(None)) if name == "switch" else (arguments, BODIES[name])
            )
            holder[at] = [counted(body, site, i) for i, body in enumerate(holder[at][::-1])][::-1]
            if name == "switch":
                arguments[1] = holder
            with jax.named_scope(site):
                return counted(function, site, REACHED)(*arguments, **keywords)

        return call

    with contextlib.ExitStack() as stack:
        for name in (*BODIES, "switch"):
            function = marked(name, getattr(jax.lax, name))
            stack.enter_context(mock.patch.object(jax.lax, name, function))
            if name.endswith("loop"):
                stack.enter_context(mock.patch.object(Backend, name, staticmethod(function)))
        yield


@contextlib.contextmanager
def _shrunk(factor: int, batch_bytes: int) -> Iterator[None]:
    """The accelerator's layout for this many times fewer rows, so that loops take as many trips."""
    sizes = {
        "gram_rows": ACCELERATOR.gram_rows // factor,
        "kernel_rows": tuple(rows // factor for rows in ACCELERATOR.kernel_rows),
    }
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, JAXSVM_BACKEND="accelerator"))
        stack.enter_context(mock.patch.dict(vars(ACCELERATOR), sizes))
        stack.enter_context(mock.patch.object(memory, "CPU_BATCH_BYTES", batch_bytes))
        cells = dense.BLOCK_CELLS_PER_ROW / factor
        stack.enter_context(mock.patch.object(dense, "BLOCK_CELLS_PER_ROW", cells))
        for problem in (LinearProblem, KernelProblem):
            # A fit on few rows would aim at a smaller gap.
            rows = problem.full_size_rows / factor
            stack.enter_context(mock.patch.object(problem, "full_size_rows", rows))
        yield
    jax.clear_caches()


def estimate(job: LargeJob) -> Work:
    """The work of one call."""

    def proof(X: Any, y: Any) -> Any:
        result = job.call(X, y)
        return result.info, getattr(result, "scores", None), getattr(result, "coef", None)

    with as_if_on(CARD), _marking_loops(None), mock.patch.dict(os.environ, JAXSVM_BACKEND=""):
        program, room = compile_for(CARD, proof, job.shape, job.shape[:-1]), memory.batch_bytes()
    factor = 1 << (job.shape[-2] // job.small_shape[-2]).bit_length() - 1
    counts: Counter[tuple[str, int]] = Counter()
    with _shrunk(factor, room // factor ** (1 + job.has_kernel)), _marking_loops(counts):
        info, *_ = jax.block_until_ready(jax.jit(proof)(*job.data(job.small_shape)))
        jax.effects_barrier()
    print(f"  on the CPU: gap {info.gap.max():.0e}, steps {info.steps.max()}", file=sys.stderr)

    def runs(label: str, place: int) -> float:
        site = ["", *re.findall(r"site\d+", label)][-1]
        return counts[site, place] / max(counts[site, REACHED], 1)

    return count_work(program.as_text(), runs)


def run(
    names: list[str] | None, folder: Path | None, cap: float
) -> tuple[list[Row], list[Verdict]]:
    """Estimate the named jobs, or all of them."""
    verdicts = []
    for job in (JOBS[name] for name in names or JOBS):
        print(job.title(job.shape), file=sys.stderr, flush=True)
        work = estimate(job)
        found = (
            f"estimated: {work.waits:,.0f} waits; {work.launches:,.0f} launches; TFLOP "
            f"{work.product_flops / 1e12:.3g} in products and {work.other_flops / 1e12:.3g} outside"
        )
        print(f"  {found}", file=sys.stderr, flush=True)
        target = f"{job.waits:,} host waits"
        verdicts.append(Verdict(job.title(job.shape), target, found, work.waits <= job.waits))
    return [], verdicts
