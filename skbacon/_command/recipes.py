"""The lines of Python that build the recommended calibrator."""

from collections.abc import Iterator, Mapping
from inspect import signature
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from skbacon._command import formats
from skbacon._command.columns import MISSING, WHOLE_NUMBER, raw_columns
from skbacon._command.features import find_thousands_mark
from skbacon._command.jobs import Job
from skbacon._command.tables import Table
from skbacon._core.description import describe

_PANDAS_DEFAULTS = {
    "sep": ",",
    "skiprows": 0,
    "encoding": "utf-8",
    "decimal": ".",
    "thousands": None,
    "parse_dates": [],
}


def recipe(job: Job, model: Any, path: str, label: str, groups: str | None) -> str:
    """Code that reads the job's file, and leaves a calibrator like the fitted one in ``model``."""
    steps = list(_steps(model))
    names = {type(step).__name__ for step in steps}
    if job.table is None:
        variables = {"network": "data.output_layer", "inner_layers": "data.inner_layers"}
        names.add("load_decision_vectors")
        imports = ["from sklearn.pipeline import make_pipeline"] if len(steps) > 1 else []
        read = [f"data = load_decision_vectors({path!r})"]
        X = 'data.inputs("val")' if model.get_params().get("inner_layers") else "data.val_features"
        y = "data.val_labels"
    else:
        columns = job.input_format.columns or []
        label = job.table.find(label)
        kinds = describe(model).source.features
        variables = {"classes": repr(job.input_format.labels.tolist()), "scores": "columns"}
        imports = ["import pandas as pd"]
        read_call = _read_call(job.table, label, columns, kinds)
        read = [f"columns = {columns!r}", f"table = {read_call}"]
        raw = raw_columns(job.table, columns)
        if raw:
            read.append(f"table[columns] = table[{raw!r}]")
        if job.input_format.input == "log_proba":
            read.append("table[columns] = table[columns].fillna(float('-inf'))")
        X = "table" if kinds else "table[columns]"
        y = f"table[{label!r}].astype(str)"
        typed = {str(each).strip() for each in job.table.column(label).unique()}
        if not typed <= set(job.input_format.labels):  # A spreadsheet's 1.0 is the class 1.
            y += f".replace({WHOLE_NUMBER!r}, r'\\1', regex=True)"
        if groups and has_fit_parameter(model, "groups"):
            y += f", groups=table[{job.table.find(groups)!r}]"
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
    # pandas would take a label or a category such as "NA" for a missing value.
    if any(table.text(name).isin({*MISSING} - {""}).any() for name in (label, *texts)):
        others = f"columns + {[name for name in kinds if name not in texts]}"
        arguments += ["keep_default_na=False", f"na_values=dict.fromkeys({others}, {MISSING})"]
    blanks = ".replace('', None)" if texts else ""
    return f"pd.read_csv({', '.join(arguments)}){blanks}.dropna(subset=columns, how='all')"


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
