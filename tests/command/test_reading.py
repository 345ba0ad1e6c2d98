"""The cells, labels and scores that are read from a table."""

import csv
import io
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet

from skbacon._command import delimited, tables
from skbacon._command.columns import read_known_labels, read_labels, read_scores
from skbacon._command.score_columns import find_pairing
from skbacon._command.tables import read_table
from skbacon._command.writers import writing

CLEAN = "id,y,10,2\n007,2,0.25,0.75\n008,10,0.875,0.125\n"
needs_pandas_3_1 = pytest.mark.xfail(
    tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1),
    reason="Earlier versions of pandas drop the text without an error.",
    strict=True,
)


def read(content, columns=None, kind="proba"):
    (path := Path("table.csv")).write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    table = read_table(path, ["y"])
    pairing = find_pairing([table], "y", kind, columns)
    return (
        pairing.classes,
        read_labels(table, "y").tolist(),
        read_scores(table, pairing.columns, kind).to_numpy().tolist(),
    )


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("007", "é").encode("cp1252"),
        CLEAN.replace("\n", "\n\n,,,\n  \n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        "Scores of June, final\n\n" + CLEAN,
        CLEAN.replace(",", " "),
        CLEAN.replace(",", "   ").replace("007", "  7"),
        '"y" "10" "2"\n"1" "2" 0.25 0.75\n"2" "10" 0.875 0.125\n',
        CLEAN.replace("id,", "").replace(",", "\t"),
        "Scores of y by id\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        'id,y,10,2\n"0,07",2.0,"0,25","0,75"\n8,10.0,"8,75E-01","0,125"',
        "id,y,10,2\n7,2,25%,75%\n8,10,87.5%,12.5%\n",
    ],
)
def test_files_as_people_save_them(content):
    assert read(content) == (["10", "2"], ["2", "10"], [[0.25, 0.75], [0.875, 0.125]])


@pytest.mark.parametrize(
    ("content", "columns", "classes"),
    [
        ("y,01,1,NA\n01,1,0,0\n1,0,1,0\nNA,0,0,1", None, ["01", "1", "NA"]),
        ("y,p_b,p_a\na,0,1\nb,1,0", ["p_b", "p_a"], ["b", "a"]),
        ("y,first,second\n10,0,1\n9,1,0", ["first", "second"], ["9", "10"]),
        ("y,u,v,w\n0,1,0,0\n2,0,0,1", ["u", "v", "w"], ["0", "1", "2"]),
        ("y,a,b,c\na,1,0,0\nc,0,0,1", ["a", "b", "c"], ["a", "b", "c"]),
        ("y,prediction_10,prediction_2,x_2\n2,0,1,5\n10,1,0,5", None, ["10", "2"]),
        ("y,a,b\na,1,0\nb,0,1\nB,0,1\nb,0,1", None, ["a", "b"]),
        ("y,a,A,b\na,1,0,0\nA,0,1,0\nb,0,0,1", None, ["a", "A", "b"]),
        ("y,score\nno,0.2\nyes,0.7\nYes,0.7\nyes,0.7", ["score"], ["no", "yes"]),
        ("y,score\nno,0.2\nyes,0.7", ["score"], ["no", "yes"]),
        ("y,fraud\nfraud,0.2\nok,0.7", None, ["ok", "fraud"]),
    ],
)
def test_which_class_each_column_is_of(content, columns, classes):
    assert read(content, columns)[0] == classes


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "9,2,n/a,0.5", "row 4, column '10' has 'n/a'. Write a plain number"),
        (CLEAN + "\n9,2,,0.5", "row 5, column '10' is empty"),
        (CLEAN + "9,,0.5,0.5", "row 4, column 'y' is empty. Give the row a label"),
        (CLEAN + "Total,all,1.1,0.9", "row 4, column 'y' has 'all'.*--columns"),
        (CLEAN + '9,2,"0,5",0.5', "row 4, column '10' has '0,5'.*decimal point"),
        (CLEAN + "9,2,0,5,0,5", "row 4.*double quotes"),
        (CLEAN + "9,2,1.5,0.5", "row 4, column '10'.*--input logits"),
        (CLEAN + "9,2,0.9,0.5", "row 4.*sum to 1.4"),
        (CLEAN.replace("id", "2"), "2 columns named '2'"),
        (CLEAN.replace("y", "z"), "no column 'y'"),
        ("", "no column 'y'"),
        ("dose,y\n0.1,alive\n0.9,dead\n", "with --columns dose"),
        ("id,y,10,2\n", "no rows"),
        ("id y 10 2\n7  2 0.25 0.75\n8 0.5 0.5", "row 3 has fewer cells"),
    ],
)
def test_errors_name_the_row_the_column_and_the_cure(content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)


def test_a_class_that_no_row_has_is_not_dropped_in_silence():
    with pytest.warns(UserWarning, match="'b' has numbers.*--columns"):
        read("y,a,b,c\na,2.5,0.1,0.3\nc,0.2,0.1,3.5", kind="logits")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["proba", "logits"])
def test_an_amount_beside_the_scores_is_no_class(kind):
    read("y,a,b,income\na,0.75,0.25,4200.5\nb,0.5,0.5,950.25", kind=kind)


def test_an_accent_is_one_letter_however_it_was_typed():
    classes, labels, _ = read("y,e\u0301,b\n\u00e9,0.5,0.5\ne\u0301,0.5,0.5\nb,0.5,0.5\n")
    assert (classes, labels) == (["\u00e9", "b"], ["\u00e9", "\u00e9", "b"])


def test_a_misspelt_column_beside_a_binary_score_is_named():
    with pytest.warns(UserWarning, match="'negative' has numbers"):
        read("y,negative,pos\nneg,0.75,0.25\npos,0.5,0.5\n")


def table_of(content):
    Path("table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(Path("table.csv"), ["y"])


def written(table):
    with writing(path := Path("out.csv"), path) as append:
        append(table, [])
    with path.open(encoding=table.encoding, newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("chunk", [1, 50, 10_000])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_any_cells_are_read_and_written_as_typed_in_chunks_of_any_size(chunk, ending, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", chunk)
    random = np.random.default_rng(0)
    pieces = ["a", "é", ",", '"', "\n", "\r\n", " ", ";", "\x0c", "\u2028"]
    rows = [["two\r\nlines", "y", "one\nmore"]] + [
        ["x" + "".join(random.choice(pieces, random.integers(4))) for _ in range(3)]
        for _ in range(40)
    ]
    csv.writer(text := io.StringIO(), lineterminator=ending).writerows(rows)
    table = table_of(text.getvalue())
    assert written(table) == rows
    assert table.cells.index.tolist() == list(range(2, 42))


@pytest.mark.parametrize("chunk", [1, 10_000])
@pytest.mark.parametrize("line", ["{},a,0.5\n", "a,0.5,{}\n"])
@pytest.mark.parametrize(
    ("notes", "row"),
    [('"hi b "yo d e', 2), ('a "hi c yo" e', 3), ('a "hi c d e', 3), ('a b c d "hi', 6)],
)
def test_a_stray_quote_never_swallows_rows(notes, row, line, chunk, monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", chunk)
    with pytest.raises(ValueError, match=f"row {row} opens a double quote"):
        table_of("x,y,z\n" + "".join(map(line.format, notes.split())).rstrip())


def test_a_stray_quote_is_found_beside_an_empty_label_and_in_the_first_row():
    with pytest.raises(ValueError, match="row 2 opens a double quote"):
        table_of('y,p,note\n1,0.5,"hi\n,0.25,5" disk\n')
    with pytest.raises(ValueError, match="row 3 opens a double quote"):
        table_of('Title\ny,p,note\n1,0.5,"hi\n0,0.25,b\n')


def test_a_cell_of_several_lines_with_commas_and_numbers_is_no_stray_quote():
    address = "Jo Doe\n12, Main St, Leeds, UK"
    assert table_of(f'id,y,p,to\n7,a,0.5,"{address}"\n').column("to").tolist() == [address]


def test_a_table_within_a_cell_is_no_stray_quote():
    matrix = "1,2,3,4\n5,6,7,8"
    assert table_of(f'y,matrix,p\n1,"{matrix}",0.5\n').column("matrix").tolist() == [matrix]


@needs_pandas_3_1
def test_a_long_row_is_named_at_the_start_of_a_chunk(monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 1)
    with pytest.raises(ValueError, match="row 103 has more cells"):
        table_of("y,p\n" + "a,1\n" * 101 + "b,0,5\n")


@needs_pandas_3_1
def test_a_nul_character_does_not_end_a_cell():
    assert written(table_of("y,x\na,b\0c\n"))[1] == ["a", "b\0c"]


@pytest.mark.parametrize("n_above", [0, 1, 200])
def test_a_long_row_is_named_wherever_it_is(n_above):
    with pytest.raises(ValueError, match=f"row {n_above + 3} has more cells"):
        table_of("Title\ny,p\n" + "a,1\n" * n_above + "b,0,5\n")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("cell", ["é", "£5", "São Paulo", "1\xa0098", "20°C", "\x1b[1mØ"])
def test_one_accent_is_enough_to_tell_the_encoding(cell, encoding):
    assert table_of(f"y,x\r\na,{cell}".encode(encoding)).column("x").tolist() == [cell]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_tells_either_order(encoding):
    assert table_of("\ufeffy,x\na,é\n".encode(encoding)).column("x").tolist() == ["é"]


def test_long_cells_make_short_chunks(monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 10_000)
    path = table_of("y,text\n" + ('a,"' + "word\n" * 200 + '"\n') * 100).path
    assert max(len(each.cells) for each in tables.read_chunks(path, ["y"])) <= 10


def test_quotes_within_a_cell_short_rows_and_long_cells_are_read():
    rows = table_of(f'x,y,z\n5" disk,a\n"{"b" * 200_000}",c,d\n').cells.to_numpy().tolist()
    assert rows == [['5" disk', "a", ""], ["b" * 200_000, "c", "d"]]


def test_what_a_later_chunk_brings_is_not_lost(monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_CHARACTERS", 1)
    late = "y,x\n" + "a,b\n" * 3 + "é,€\n"
    assert table_of(late.encode("cp1252")).cells.iloc[-1].tolist() == ["é", "€"]
    with pytest.raises(ValueError, match="row 3 has more cells"):
        table_of("y,,\na,,\nb,,note\n")


def test_names_match_in_any_case_where_only_one_column_fits():
    assert read("Y,CAT,Dog\ncat,1,0\ndog,0,1")[0] == ["cat", "dog"]
    assert table_of("y,Y\na,b").column("Y").tolist() == ["b"]
    assert table_of('y,"Risk\nscore"\na,b').column("risk score").tolist() == ["b"]
    with pytest.raises(ValueError, match="2 columns named 'AGE'"):
        table_of("y,age,Age\na,1,2").column("AGE")


@pytest.mark.parametrize(
    ("index", "name"),
    [(pd.Index(["u", "v", "w"]), "index"), (pd.RangeIndex(10, 16, 2, name="id"), "id")],
)
def test_a_parquet_index_is_kept(index, name, monkeypatch):
    monkeypatch.setattr(tables, "_PARQUET_CHUNK_CELLS", 1)
    pd.DataFrame({"y": list("abc")}, index).to_parquet(path := Path("table.parquet"))
    rows = [[y, str(each)] for y, each in zip("abc", index, strict=True)]
    assert written(read_table(path, ["y"])) == [["y", name], *rows]


@pytest.mark.skipif(not hasattr(pyarrow, "uuid"), reason="pyarrow 17 has no UUID type.")
def test_parquet_types_are_passed_through_read_or_refused_by_name():
    key = uuid.UUID(int=2**127 + 1)
    columns = {
        "y": (pyarrow.array(["a"], pyarrow.string_view()), "a"),
        "uuid": (pyarrow.array([key.bytes], pyarrow.uuid()), str(key)),
        "hash": (pyarrow.array([b"\xff\x00"]), "ff00"),
        "bytes": (pyarrow.array([b"text"]), "text"),
        "list": (pyarrow.array([[0.25, 0.75]]), "[0.25, 0.75]"),
        "struct": (pyarrow.array([{"é": 1}]), '{"é": 1}'),
        "category": (pyarrow.array(["b"]).dictionary_encode(), "b"),
        "nothing": (pyarrow.nulls(1), ""),
        "large": (pyarrow.array([2**62 + 1]), str(2**62 + 1)),
        "duration": (pyarrow.array([59534 * 10**9], pyarrow.duration("ns")), "0 days 16:32:14"),
        "half": (pyarrow.array(np.float16([0.25])), "0.25"),
        "decimal": (pyarrow.array([Decimal("0.75")]), "0.75"),
    }
    path = Path("table.parquet")
    parquet.write_table(pyarrow.table({name: each[0] for name, each in columns.items()}), path)
    table = read_table(path, ["y"])
    assert written(table)[1] == [each[1] for each in columns.values()]
    assert read_labels(table, "y").tolist() == ["a"]
    assert read_scores(table, ["half", "decimal"], "proba").to_numpy().tolist() == [[0.25, 0.75]]
    for name in "list", "uuid", "hash", "nothing":
        with pytest.raises(ValueError, match=f"column '{name}'"):
            read_scores(table, [name], "proba")


def test_an_empty_log_probability_is_one_that_was_not_shown():
    content = "y,a,b\na,-0.5,\nb,-inf,-1\n"
    assert read(content, kind="log_proba")[2] == [[-0.5, -np.inf], [-np.inf, -1]]
    with pytest.raises(ValueError, match=r"row 4, column 'a'.*at most 0"):
        read(content + "a,2,-1", kind="log_proba")


def test_a_logs_labels_may_be_missing():
    table = table_of("x,y\na,1.0\nb,\nc,0\nd,NA\n")
    for classes in np.array([0, 1]), np.array([0.0, 1.0]), np.array(["0", "1"]):
        assert read_known_labels(table, "y", classes).tolist() == [1, -1, 0, -1]
    with pytest.raises(ValueError, match="row 4, column 'y' has '0'"):
        read_known_labels(table, "y", np.array([1, 2]))
