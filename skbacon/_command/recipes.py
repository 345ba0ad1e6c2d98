"""The lines of Python that build the recommended calibrator."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from inspect import signature
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from skbacon._command import formats
from skbacon._command.columns import NO_VALUE, raw_columns
from skbacon._command.features import find_thousands_mark
from skbacon._command.jobs import Job
from skbacon._command.tables import Table
from skbacon._core.description import Source, describe

_PANDAS_DEFAULTS = {
    "sep": ",",
    "skiprows": 0,
    "encoding": "utf-8",
    "decimal": ".",
    "thousands": None,
    "parse_dates": [],
}


def recipe(job: Job, model: Any, args: Namespace) -> str:
    """Code that reads the job's file, and leaves a calibrator like the fitted one in ``model``."""
    steps = list(_steps(model))
    names = {type(step).__name__ for step in steps}
    if job.table is None:
        variables = {"network": "data.output_layer", "inner_layers": "data.inner_layers"}
        names.add("load_decision_vectors")
        imports = ["from sklearn.pipeline import make_pipeline"] if len(steps) > 1 else []
        read = [f"data = load_decision_vectors({str(args.file or 'vectors.npz')!r})"]
        X = 'data.inputs("val")' if model.get_params().get("inner_layers") else "data.val_features"
        y = "data.val_labels"
    else:
        variables = {"classes": repr(job.input_format.labels.tolist()), "scores": "columns"}
        if args.replies:
            names.add("read_logprobs")
        imports = ["import pandas as pd"]
        source = describe(model).source
        read = _read_scores(job.table, source, args)
        X = "table" if source.features else "table[columns]"
        y = _read_labels(job, job.table, args.label)
        if args.groups and has_fit_parameter(model, "groups"):
            y += f", groups=table[{job.table.find(args.groups)!r}]"
    calls = ", ".join(_call(step, variables) for step in steps)
    return "\n".join(
        [
            *imports,
            f"from skbacon import {', '.join(sorted(names))}\n",
            *read,
            f"model = make_pipeline({calls})" if len(steps) > 1 else f"model = {calls}",
            f"model.fit({X}, {y})",
        ]
    )


def _read_scores(table: Table, source: Source, args: Namespace) -> list[str]:
    """The lines that leave the model's scores in ``table[columns]``."""
    assert source.column_names is not None
    columns = source.column_names.tolist()
    call = _read_call(
        table, table.find(args.label), [] if args.replies else columns, source.features
    )
    lines = [f"columns = {columns!r}", f"table = {call}"]
    if args.replies:
        replies = table.find(args.replies)
        return [*lines, f"table[columns] = read_logprobs(table[{replies!r}], columns)"]
    replaced = columns[:1] if args.query else columns
    raw = raw_columns(table, replaced)
    if raw:
        lines.append(f"table[{replaced!r}] = table[{raw!r}]")
    if args.input == "log_proba" or args.query:
        no_score = "0" if args.input == "proba" else "float('-inf')"
        lines.append(f"table[columns] = table[columns].fillna({no_score})")
    return lines


def _read_labels(job: Job, table: Table, label: str) -> str:
    """The expression for the labels, with any that the file spells otherwise than its class."""
    cells = table.column(label)
    is_first = ~cells.duplicated().to_numpy(bool)
    pairs = zip(cells[is_first], job.y[is_first].tolist(), strict=True)
    meanings = {str(typed).strip(): meant for typed, meant in pairs}
    text = f"table[{table.find(label)!r}].astype(str)"
    others = {typed: meant for typed, meant in meanings.items() if typed != meant}
    if len(others) == len(meanings):
        return f"{text}.map({others!r})"
    return f"{text}.replace({others!r})" if others else text


def _steps(model: Any) -> Iterator[Any]:
    for step in model if isinstance(model, Pipeline) else [model]:
        yield getattr(step, "best_estimator_", step)


def _call(estimator: Any, variables: dict[str, str]) -> str:
    """The call that builds an estimator. The labels of a decision-vector file need no classes=."""
    defaults = signature(type(estimator)).parameters
    arguments = (
        f"{name}={variables.get(name, repr(value))}"
        for name, value in estimator.get_params(deep=False).items()
        if repr(value) != repr(defaults[name].default) and (name in variables or name != "classes")
    )
    return f"{type(estimator).__name__}({', '.join(arguments)})"


def _read_call(table: Table, label: str, columns: list[str], kinds: Mapping[str, str]) -> str:
    """The call with which pandas reads the table as the command did."""
    path = repr(str(table.path))
    if table.is_typed:
        return f"pd.read_parquet({path})"
    numbers = [name for name, kind in kinds.items() if kind == "number"]
    texts = [name for name, kind in kinds.items() if kind == "category"]
    dates = [name for name, kind in kinds.items() if kind == "date"]
    if table.dialect is None:
        return _read_records_call(table, [label, *texts], dates)
    marks = {find_thousands_mark(table, name) for name in numbers} - {None}
    scores = raw_columns(table, columns) or columns
    has_commas = "," not in marks and any(
        table.column(name).head(1000).str.contains(",").any() for name in scores + numbers
    )
    options = table.dialect._asdict() | {
        "decimal": "," if has_commas else ".",
        "thousands": marks.pop() if marks else None,
        "parse_dates": dates,
    }
    unusual = (
        f"{key}={value!r}" for key, value in options.items() if value != _PANDAS_DEFAULTS[key]
    )
    converters = ", ".join(f"{name!r}: str.strip" for name in (label, *texts))
    arguments = [path, *unusual, f"converters={{{converters}}}"]
    # pandas would take a label such as "NA" for a missing value, and a "?" for text.
    if any(table.text(name).isin({*NO_VALUE} - {""}).any() for name in (label, *kinds)):
        others = f"columns + {[name for name in kinds if name not in texts]}"
        arguments += ["keep_default_na=False", f"na_values=dict.fromkeys({others}, {NO_VALUE})"]
    blanks = ".replace('', None)" if texts else ""
    filled = f".loc[lambda rows: rows[{label!r}] != '']"
    return f"pd.read_csv({', '.join(arguments)}){filled}{blanks}"


def _read_records_call(table: Table, texts: list[str], dates: list[str]) -> str:
    """The call for a file of JSON Lines or Excel."""
    path = repr(str(table.path))
    if formats.find_format(table.path) == formats.JSON_LINES:
        types = f".astype({dict.fromkeys(dates, 'datetime64[ns]')})" if dates else ""
        return f"pd.read_json({path}, lines=True, dtype=False){types}"
    assert table.sheet is not None
    sheet, n_above, _ = table.sheet
    converters = ", ".join(f"{name!r}: str" for name in texts)
    call = f"pd.read_excel({path}, {sheet!r}, skiprows={n_above}, converters={{{converters}}})"
    return f"{call}.rename(columns=str).dropna(how='all')"
