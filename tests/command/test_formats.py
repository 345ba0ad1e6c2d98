"""Tables in each format, read and written."""

import datetime
import gzip
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from skbacon import Abstainer, SetPredictor, TemperatureScaler, save_calibrator
from skbacon.__main__ import main
from skbacon._command import records
from tests.problems import make_scores

NAMES = ["+ve", "-ve", "n"]
WRITE = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "csv.gz": lambda table, path: table.to_csv(path, index=False),
    "txt": lambda table, path: table.to_csv(path, sep=" ", index_label=False, quoting=2),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "jsonl.gz": lambda table, path: table.to_json(path, orient="records", lines=True),
    "xlsx": lambda table, path: table.to_excel(path, index=False, startrow=2),
    "parquet": lambda table, path: table.to_parquet(path),
}
READ = {
    "tsv.gz": lambda path: pd.read_csv(path, sep="\t", dtype={"id": str}).rename(
        columns=lambda name: name.lstrip("'")
    ),
    "jsonl": lambda path: pd.read_json(path, lines=True, dtype=False, precise_float=True),
    "xlsx": lambda path: pd.read_excel(path, dtype={"id": str}),
    "parquet": pd.read_parquet,
}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    logits, y = make_scores(60, 3, 0, 4)
    table = pd.DataFrame(logits.astype(float).round(3), columns=NAMES).assign(y=np.array(NAMES)[y])
    table["id"] = [f"{row:03}" for row in range(60)]
    table["week"] = np.repeat([52, 1, 2], 20)
    model = TemperatureScaler().fit(table[NAMES], table["y"])
    save_calibrator(model, path := tmp_path_factory.mktemp("formats") / "model.skops")
    return table, model, path


def apply(fitted, line):
    main(["--load", str(fitted[2]), "--apply", *line.split()])


def found():
    return json.loads(Path("found.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("source", WRITE)
def test_every_format_is_read_and_written_as_every_other(fitted, source, monkeypatch):
    monkeypatch.setattr(records, "CHUNK_CHARACTERS", 3000)
    monkeypatch.setattr(records, "CHUNK_CELLS", 200)
    table, model, _ = fitted
    WRITE[source](table, f"in.{source}")
    for target, read in READ.items():
        apply(fitted, f"in.{source} --write out.{target}")
        written = read(f"out.{target}")
        assert_allclose(written[NAMES], model.predict_proba(table[NAMES]), atol=1e-6)
        assert_allclose(written[[f"{name}_raw" for name in NAMES]], table[NAMES])
        assert written["id"].tolist() == table["id"].tolist()


@pytest.mark.parametrize("target", ["csv", *READ])
def test_a_written_file_is_not_calibrated_twice(fitted, target):
    fitted[0].to_csv("in.csv", index=False)
    apply(fitted, "in.csv --label y --period week --json found.json")
    expected = found()["periods"]
    apply(fitted, f"in.csv --write once.{target}")
    apply(fitted, f"once.{target} --write twice.{target}")
    apply(fitted, f"twice.{target} --label y --period week --json found.json")
    assert found()["periods"] == expected
    main(f"--apply twice.{target} --input proba --label y --json found.json".split())
    claimed = np.mean([each["expected_accuracy"] for each in expected])
    assert found()["periods"][0]["expected_accuracy"] == pytest.approx(claimed, abs=1e-6)
    assert [each["period"] for each in expected] == ["52", "1", "2"]


@pytest.mark.usefixtures("_no_page")
@pytest.mark.parametrize("source", ["txt", "jsonl.gz", "xlsx"])
def test_the_printed_code_reads_the_format_too(fitted, source):
    WRITE[source](fitted[0], f"in.{source}")
    main(f"in.{source} --label y --input logits --by week --json found.json".split())
    exec(found()["code"], built := {})
    assert built["model"].temperature_ == pytest.approx(fitted[1].temperature_, rel=1e-4)


def test_json_values_keep_their_types_and_a_key_may_come_late(fitted, monkeypatch):
    monkeypatch.setattr(records, "CHUNK_CHARACTERS", 1)
    scores = dict.fromkeys(NAMES, 0)
    rows = [
        scores | {"id": 2**70, "more": {"a": [1, None]}, "note": "=1"},
        scores | {"id": "007", "more": None, "y": "n"},
    ]
    Path("in.jsonl").write_text("\n\n".join(map(json.dumps, rows)))
    apply(fitted, "in.jsonl --write out.jsonl")
    for row, line in zip(rows, Path("out.jsonl").read_text().splitlines(), strict=True):
        own = {key: value for key, value in json.loads(line).items() if not key.endswith("_raw")}
        assert own == row | dict.fromkeys(NAMES, pytest.approx(1 / 3)) | {"prediction": "+ve"}
    apply(fitted, "in.jsonl --label y --json found.json")
    assert found()["periods"][0]["n_labels"] == 1


def test_excel_cells_keep_their_types_and_text_stays_text(fitted):
    typed = ["=1+1", "#N/A", "007", "12", 12, 0.5, True, datetime.datetime(2024, 3, 1, 9), None]
    book = openpyxl.Workbook()
    book.active.append(["Notes on the next sheet"])
    sheet = book.create_sheet()
    for row in [["note", *NAMES], *([each, 1, 2, 3] for each in typed)]:
        sheet.append(row)
    sheet["A2"].data_type = "s"
    book.save("in.xlsx")
    apply(fitted, "in.xlsx --write out.xlsx")
    written = openpyxl.load_workbook("out.xlsx").active
    assert [cell.value for cell in written["A"][1:]] == typed
    assert {cell.data_type for cell in (*written["A"][:5], *written[1])} == {"s"}


@pytest.mark.parametrize("encoding", ["cp1250", "utf-8-sig", "utf-16"])
def test_text_is_written_in_the_encoding_that_it_came_in(fitted, encoding):
    Path("in.csv").write_text("town,+ve,-ve,n\nŁódź,0,0,0\n", encoding=encoding)
    apply(fitted, "in.csv --write out.csv")
    assert Path("out.csv").read_bytes().startswith("town".encode(encoding))
    assert "\nŁódź," in Path("out.csv").read_text(encoding=encoding)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_ordered_categories_of_parquet_keep_their_order(fitted, library):
    seasons = ["spring", "summer", "unused", "autumn"]
    table = fitted[0].assign(week=["autumn", "spring", "summer"] * 20)
    if library == "pandas":
        table.astype({"week": pd.CategoricalDtype(seasons, ordered=True)}).to_parquet("in.parquet")
    else:
        pl.from_pandas(table).cast({"week": pl.Enum(seasons)}).write_parquet("in.parquet")
    apply(fitted, "in.parquet --period week --choose 5 --write next.parquet")
    apply(fitted, "next.parquet --period week --json found.json")
    assert [each["period"] for each in found()["periods"]] == ["spring", "summer", "autumn"]


def test_a_rules_own_output_is_written(fitted):
    table, model, _ = fitted
    table.to_csv("in.csv", index=False)
    logits, y = make_scores(400, 3, 1, 4)
    new = pd.DataFrame(logits, columns=NAMES), np.array(NAMES)[y]
    save_calibrator(abstainer := Abstainer(model, max_error=0.2).fit(*new), "abstainer.skops")
    save_calibrator(predictor := SetPredictor(model).fit(*new), "sets.skops")
    for name in "abstainer", "sets":
        main(f"--load {name}.skops --apply in.csv --write {name}.csv".split())
    accepted = pd.read_csv("abstainer.csv")["accepted"]
    assert accepted.tolist() == abstainer.accept(table[NAMES]).tolist()
    assert 0 < accepted.mean() < 1
    sets = [model.classes_[row].tolist() for row in predictor.predict_set(table[NAMES])]
    assert pd.read_csv("sets.csv")["set"].map(json.loads).tolist() == sets


def test_a_score_may_be_named_prediction():
    table = pd.DataFrame({"prediction": [2.0] * 4})
    save_calibrator(TemperatureScaler().fit(table, [0, 1, 1, 1]), "model.skops")
    table.to_csv("0.csv", index=False)
    for run in range(2):
        main(f"--load model.skops --apply {run}.csv --write {run + 1}.csv".split())
    expected = {"prediction_original": 0.75, "prediction_raw": 2, "prediction": 1}
    assert pd.read_csv("2.csv").iloc[0].to_dict() == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("name", "content", "target", "cause"),
    [
        ("in.jsonl", b'{"n": 1}\n{"n": ', "csv", "row 2 is not a JSON object"),
        ("in.jsonl", b'{"+ve": [1], "-ve": 0, "n": 0}', "csv", "several values"),
        ("in.xlsx", b"+ve,-ve,n", "csv", "not an Excel file"),
        ("in.csv.gz", gzip.compress(b"+ve,-ve,n\n1,2,3\n", mtime=0)[:-9], "csv", "not a gzip file"),
        ("in.xls", b"", "csv", "cannot be read. Use .csv"),
        ("in.csv", b"+ve,-ve,n\n1,2,3", "feather", "cannot be written"),
        ("in.csv", b"+ve,-ve,n,a,a\n1,2,3,4,5", "jsonl", "several columns named 'a'"),
        ("in.csv", b"+ve,-ve,n,a\n1,2,3," + b"a" * 40_000, "xlsx", "too long for Excel"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_format_cannot_hold_is_refused(fitted, name, content, target, cause, capsys):
    Path(name).write_bytes(content)
    with pytest.raises(SystemExit, match="1"):
        apply(fitted, f"{name} --write out.{target}")
    assert cause in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == [name]
