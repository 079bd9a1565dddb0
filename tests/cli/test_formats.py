"""One table, in every format, encoding and packing."""

import bz2
import gzip
import io
import lzma
import zipfile
from datetime import date
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pytest

from jaxsvm._backend import devices
from jaxsvm.cli._readers.columns import Dialect
from jaxsvm.cli._readers.tabular import Wanted

X, Y = [[1.5, 2], [3, -40], [5, 6], [7, 8.25]], ["café", "€uro", "café", "€uro"]
FRAME = pd.DataFrame(X, columns=["width", "height"]).assign(kind=Y)
CSV = FRAME.to_csv(index=False)
ARFF = "% A comment\n\n@RELATION shapes\n@ATTRIBUTE width\tREAL\n@attribute 'the height' numeric\n"
ARFF += "@attribute kind {café, €uro}\n@DATA\n" + CSV.partition("\n")[2]


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(content, *others):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("folder/", "folder/data", "__MACOSX/folder/._data", *others):
            archive.writestr(name, content if name == "folder/data" else "")
    return file.getvalue()


FORMATS = {
    "csv": CSV.encode(),
    "windows": CSV.replace("\n", "\r\n").encode("cp1252"),
    "utf-16": CSV.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": ("\ufeff" + CSV).encode("utf-16-be"),
    "arff": ARFF.encode(),
    "xlsx": saved(partial(FRAME.to_excel, index=False)),
    "parquet": saved(FRAME.to_parquet),
    "feather": saved(FRAME.astype({"kind": "category"}).to_feather),
    "json lines": FRAME.to_json(orient="records", lines=True).encode(),
    "npz": saved(partial(np.savez, y=Y, X=X)),
    "npy": saved(partial(np.save, arr=np.rec.fromarrays([*np.transpose(X), Y]))),
}
PACKINGS = {"": bytes, ".GZ": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_plain_and_packed(read, form):
    for suffix, pack in [*PACKINGS.items(), (".zip", zipped), (".csv", gzip.compress)]:
        table = read(pack(FORMATS[form]), f"data{suffix}")
        assert (table.X.tolist(), table.y.tolist()) == (X, Y)


@pytest.mark.parametrize("suffix", [".GZ", ".bz2", ".xz"])
def test_libsvm_format_packed_and_broken(read, suffix):
    whole = PACKINGS[suffix](b"1 1:0.5\n" * 9000)
    assert read(whole, f"a{suffix}").X.sum() == 4500
    for content in (whole[:-12], whole[:-4], whole[:-8] + bytes(4) + whole[-4:]):
        with pytest.raises(ValueError, match="cannot be read as a packed file"):
            read(content, f"a{suffix}")


def test_an_encoding_is_found_from_the_last_row_and_is_reported(read):
    text = "a,y\n" + "1.5,tea\n" * 50_000 + "2.5,café\n"
    assert read(text).y[-1] == "café"
    table = read(text.encode("cp1252"))
    assert (table.y[-1], table.format) == ("café", "separated by commas, cp1252")
    assert read("a,y\n1,да\n".encode("cp1251"), dialect=Dialect(encoding="cp1251")).y[0] == "да"


def test_a_sheet_as_people_lay_it_out(read):
    book = openpyxl.Workbook()
    rows = [date(1970, 1, 3), 0.1 + 0.7, 7, True], [date(1970, 1, 5), "#DIV/0!", 8, False]
    sheet = book.create_sheet("May")
    for row in (["Survey"], [], ["day", "share", "code", "ill"], *rows, [], ["Source: us"]):
        sheet.append(row)
    book.active.append(["Read me"])
    book.create_sheet("June").append([1.5, 0])
    assert read(saved(book.save), dialect=Dialect(sheet="June")).X.tolist() == [[1.5]]
    table = read(saved(book.save), impute=True, text=["code"])
    np.testing.assert_allclose(table.X, [[2, 0.8, 1, 0], [4, np.nan, 0, 1]], 1e-15)
    assert (table.y.tolist(), table.skipped) == (["True", "False"], (1, 1))
    assert table.encoding.features[2].categories == ["7", "8"]


def test_arff_s_categories_dates_gaps_and_sparse_rows(read):
    head = "@relation r\n@attribute code {7,8,9}\n@attribute a numeric\n"
    text = f'{head}@attribute day date "yyyy-MM-dd"\n@attribute y {{0,1}}\n@data\n'
    table = read(text + "7,?,1970-01-03,0\n% gap\n9,2.5,'1970-01-04',1\n", impute=True)
    np.testing.assert_array_equal(table.X, [[1, 0, np.nan, 2], [0, 1, 2.5, 3]])
    assert table.y.tolist() == [0, 1]
    table = read(f"{head}@attribute y {{1,2,more}}\n@data\n7,0,1\n7,0,2\n7,0,more\n")
    assert table.y.tolist() == ["1", "2", "more"]
    table = read(f"{head}@attribute y {{no,yes}}\n@data\n{{1 4}}\n{{0 8, 2 yes}}\n")
    assert (table.X.tolist(), table.y.tolist()) == ([[1, 0, 4], [0, 1, 0]], ["no", "yes"])


def test_arff_with_tabs(read):
    table = read("@RELATION\tr\n@attribute\ta\treal\n @attribute\ty {u,v}\n@data\n1,u\n2,v\n")
    assert (table.X.tolist(), table.y.tolist()) == ([[1], [2]], ["u", "v"])


def test_a_matrix_in_npy_is_a_table_with_no_header(read):
    table = read(saved(partial(np.save, arr=np.c_[X, [0, 1, 0, 1]])))
    assert (table.X.tolist(), table.y.tolist(), table.encoding.header) == (X, [0, 1, 0, 1], False)


def test_columns_aligned_by_spaces_and_a_tab(read):
    text = '30.0   4   2000.   1\t"make model"\n9.5   8   ?       2\t"other make, 2"\n'
    table = read(text, label="1", impute=True)
    np.testing.assert_array_equal(table.X, [[4, 2000, 1, 1, 0], [8, np.nan, 2, 0, 1]])
    assert read("a b\t1.5\tu\nc d\t2.5\tv\n" * 2).X.shape == (4, 3)


def test_libsvm_rows_with_several_labels(read, later):
    text = " 2:5\n0,2 1:1 3:1\n7 2:1\n"
    table = read(text)
    assert (table.y.tolist(), table.encoding.labels) == (
        [[0, 0, 0], [1, 1, 0], [0, 0, 1]],
        [0, 2, 7],
    )
    assert table.X.toarray().tolist() == [[0, 5, 0], [1, 0, 1], [0, 1, 0]]
    assert later(text, "2 1:1\n", wanted=Wanted(True)).y.tolist() == [[0, 1, 0]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped(CSV, "notes.txt"), "several files: unpack one of folder/data, notes.txt"),
        (FORMATS["parquet"][:-20], "cannot be read as Parquet"),
        (FORMATS["feather"][:-20], "cannot be read as Feather"),
        (FRAME.to_json(orient="records"), "cannot be read as JSON lines"),
        (ARFF + "1,2,tea\n", "cannot be read as ARFF: .*line 12"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "cannot be read as a workbook"),
    ],
    ids=range(6),
)
def test_a_bad_file_names_its_format(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def as_parquet(text):
    return saved(pd.read_csv(io.BytesIO(text)).to_parquet)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zipped, as_parquet])
def test_content_that_would_fill_memory_is_refused(read, monkeypatch, pack):
    monkeypatch.setattr(devices, "host_bytes", lambda: 10**6)
    with pytest.raises(MemoryError, match="its content needs"):
        read(pack(b"1,2\n" * 10**6))
