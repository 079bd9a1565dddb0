"""What only a whole process shows: its cache, its terminal and its signals."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses XDG folders and a pty")


@pytest.fixture
def start(tmp_path):
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    environment["XDG_CACHE_HOME"] = str(tmp_path)

    def start(*arguments, stderr=subprocess.PIPE):
        return subprocess.Popen(
            [sys.executable, "-m", "jaxsvm", *map(str, arguments)],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )

    # A test runner in the background would pass on that it ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield start
    signal.signal(signal.SIGINT, before)


def test_with_no_file_it_runs_on_the_breast_cancer_data_and_keeps_its_programs(start, tmp_path):
    output, errors = start("cv").communicate()
    assert "569 rows, 30 features" in output
    assert "Best by accuracy" in output
    assert not errors
    assert list(tmp_path.glob("jaxsvm/programs/jit__solve_piece-*"))


def test_a_cache_that_a_killed_run_damaged_is_emptied_in_silence(start, tmp_path):
    (scores := tmp_path / "scores.csv").write_text("y,guess\nno,no\nyes,no\nyes,yes\n")
    first = start("evaluate", scores).communicate()
    entries = list(tmp_path.glob("jaxsvm/programs/*-cache"))
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:50])
    assert start("evaluate", scores).communicate() == (first[0], "")
    assert entries
    assert not any(entry.exists() for entry in entries)


def test_a_terminal_shows_progress_and_ctrl_c_leaves_the_old_model(start, tmp_path):
    rows = np.random.default_rng(0).normal(size=(3000, 4))
    np.savez(data := tmp_path / "data.npz", X=rows, y=rows[:, 0] > 0)
    (model := tmp_path / "model").write_text("old")
    screen, terminal = os.openpty()
    with start("train", data, "-o", model, "--kernel", "rbf", stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        while b"0 of 150 fits" not in shown:
            shown += os.read(screen, 1000)
        process.send_signal(signal.SIGINT)
        # The system ends the process, which need not wait for Python to run again.
        assert process.wait() == -signal.SIGINT
    os.close(screen)
    assert model.read_text() == "old"
