"""What only a whole process shows: its cache, its terminal and its signals."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import jaxsvm
from jaxsvm.cli import _cache
from tests.thorough import thorough

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses XDG folders and a pty")


@pytest.fixture
def start(tmp_path):
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    environment["XDG_CACHE_HOME"] = environment["TMPDIR"] = str(tmp_path)

    def start(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **variables):
        return subprocess.Popen(
            [sys.executable, "-m", "jaxsvm", *map(str, arguments)],
            env=environment | variables,
            stdout=stdout,
            stderr=stderr,
            encoding="utf-8",
        )

    # A test runner in the background would pass on that it ignores these signals.
    numbers = signal.SIGINT, signal.SIGHUP
    before = [signal.signal(number, signal.default_int_handler) for number in numbers]
    yield start
    for number, handler in zip(numbers, before, strict=True):
        signal.signal(number, handler)


def test_with_no_file_it_runs_on_the_breast_cancer_data_and_keeps_its_programs(start, tmp_path):
    output, errors = start("cv", JAXSVM_BACKEND="cpu").communicate()
    assert "569 rows, 30 features" in output
    assert "Best by accuracy" in output
    assert not errors
    assert list(tmp_path.glob("jaxsvm/programs/jit_solve_batch-*"))


@thorough
def test_a_cache_that_a_killed_run_damaged_is_mended_in_silence(start, tmp_path):
    (scores := tmp_path / "scores.csv").write_text("y,guess\nno,no\nyes,no\nyes,yes\n")
    first = start("evaluate", scores).communicate()
    entries = list(tmp_path.glob("jaxsvm/programs/*-cache"))
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:50])
    assert start("evaluate", scores).communicate() == (first[0], "")
    assert entries
    assert all(entry.stat().st_size > 50 for entry in entries)
    written = [entry.stat().st_mtime_ns for entry in entries]
    start("evaluate", scores).communicate()
    assert [entry.stat().st_mtime_ns for entry in entries] == written


@pytest.mark.parametrize(("limit", "most"), [("MOST_ENTRIES", 3), ("MOST_BYTES", 35)])
def test_the_cache_keeps_the_most_recently_used_programs(tmp_path, monkeypatch, limit, most):
    (folder := tmp_path / "programs").mkdir()
    for age in range(10):
        (folder / str(age)).write_bytes(bytes(10))
        os.utime(folder / str(age), (1000 if age == 9 else 0, 100 - age))
    (tmp_path / "finished").touch()
    monkeypatch.setattr(_cache, limit, most)
    _cache._prune(folder, tmp_path / "finished")
    assert sorted(os.listdir(folder)) == ["0", "1", "9"]


def test_a_terminal_shows_progress_and_ctrl_c_leaves_the_old_model(start, tmp_path):
    rows = np.random.default_rng(0).normal(size=(3000, 4))
    np.savez(data := tmp_path / "data.npz", X=rows, y=rows[:, 0] > 0)
    (model := tmp_path / "model").write_text("old")
    screen, terminal = os.openpty()
    command = "train", data, "-o", model, "--kernel", "rbf"
    # Compiling makes the run last long enough to show its progress.
    with start(*command, stderr=terminal, JAXSVM_BACKEND="cpu") as process:
        os.close(terminal)
        shown = b""
        while b"0 of 150 fits" not in shown:
            shown += os.read(screen, 1000)
        process.send_signal(signal.SIGINT)
        # The system ends the process, which need not wait for Python to run again.
        assert process.wait() == -signal.SIGINT
    os.close(screen)
    assert model.read_text() == "old"


def test_ctrl_c_while_jax_is_imported(start):
    with start("cv", PYTHONPROFILEIMPORTTIME="1") as process:
        next(line for line in process.stderr if "jaxlib" in line)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == -signal.SIGINT


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_while_reading_leaves_nothing(start, tmp_path, name):
    os.mkfifo(pipe := tmp_path / "pipe")
    with start("cv", pipe) as process, pipe.open("w") as file:
        # More than a pipe holds, so reading has begun when this returns.
        print("1,2\n" * 2**20, file=file, flush=True)
        process.send_signal(getattr(signal, name))
        assert (process.communicate()[1], process.returncode) == ("", -getattr(signal, name))
    assert not list(tmp_path.glob(".jaxsvm-*"))


def test_a_signal_leaves_no_draft_of_a_model(tmp_path):
    script = """
import os, signal, jaxsvm
assert signal.getsignal(signal.SIGINT) is not signal.SIG_DFL
os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)
jaxsvm.save(jaxsvm.fit([[0.0], [2.0]], [0, 1]), os.environ["MODEL"])
"""
    (model := tmp_path / "model").write_text("old")
    ended = subprocess.run([sys.executable, "-c", script], env=os.environ | {"MODEL": str(model)})
    assert ended.returncode == -signal.SIGTERM
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.fixture
def model_and_rows(tmp_path):
    jaxsvm.save(jaxsvm.fit([[0.0], [2.0]], ["犬", "猫"]), tmp_path / "model")
    (tmp_path / "rows").write_text("x\n2\n0\n")
    return tmp_path / "model", tmp_path / "rows"


def test_redirected_output_is_utf_8_in_any_locale(start, model_and_rows):
    output, _ = start("predict", *model_and_rows, PYTHONIOENCODING="cp1252").communicate()
    assert output == "prediction\n猫\n犬\n"


def test_a_full_standard_output_is_named(start, model_and_rows):
    with open("/dev/full", "w") as full:
        _, errors = start("predict", *model_and_rows, stdout=full).communicate()
    assert errors.splitlines()[-1] == "jaxsvm: standard output: No space left on device"


def test_a_file_that_cannot_grow_is_named_and_removed(command, model_and_rows):
    import resource

    model, rows = model_and_rows
    rows.write_text("x\n" + "2\n" * 2**20)
    before, limits = sorted(os.listdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        output = command.fails(f"predict {model} rows -o out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert output == "jaxsvm: out: File too large"
    assert sorted(os.listdir()) == before
