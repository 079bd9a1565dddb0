import json

import numpy as np
import pytest

from jaxsvm.cli import main


def refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


class Command:
    """Runs the command line in this process, in an empty folder."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, line, status=0):
        try:
            ended = main(line.split() if isinstance(line, str) else line)
        except SystemExit as stop:
            ended = stop.code
        output = self.capsys.readouterr()
        assert ended == status, output.err
        return output

    def json(self, line, status=0):
        return json.loads(self(f"{line} --json", status).out, parse_constant=refuse_constant)

    def fails(self, line, status=1):
        lines = self(line, status).err.splitlines()
        assert lines[-1].startswith("jaxsvm")
        return lines[-1]

    @staticmethod
    def write(name, *columns, header=""):
        cells = np.column_stack([np.asarray(column).astype(object) for column in columns])
        np.savetxt(name, cells, "%s", ",", header=header, comments="", encoding="utf-8")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)
