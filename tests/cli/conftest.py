import json

import numpy as np
import pytest

from jaxsvm.cli import main
from jaxsvm.cli._imputation import learn_fills
from jaxsvm.cli._readers import read_file, read_like
from jaxsvm.cli._readers.columns import Dialect
from jaxsvm.cli._readers.encoding import from_json, to_json
from jaxsvm.cli._readers.tabular import Wanted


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


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.txt"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    return lambda content, name="data.txt", **options: read_file(write(content, name), **options)


@pytest.fixture
def later(read, write):
    """Read a second file as a model that learnt from the first would, through its saved form."""

    def later(first, second, dialect=None, wanted=None, **options):
        encoding = learn_fills(read(first, **options), every=True)
        encoding = from_json(to_json(encoding), encoding.width)
        return read_like(write(second), encoding, wanted or Wanted(), dialect or Dialect())

    return later
