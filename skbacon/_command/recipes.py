"""The lines of Python that build the recommended calibrator."""

from skbacon._command.jobs import Job
from skbacon._io.scores import uses_decimal_commas
from skbacon._report.candidates import GEOMETRIC, KDE_DELTA, LOGIT, TEMPERATURE
from skbacon._report.findings import RAW

_SCORE_CLASSES = {TEMPERATURE: "TemperatureScaler", LOGIT: "LogitCalibrator"}
# What pandas assumes anyway.
_DEFAULTS = {"sep": ",", "skiprows": 0, "encoding": "utf-8", "decimal": "."}


def recipe(
    job: Job, name: str, path: str, label: str | None, bacon_options: dict[str, object]
) -> str:
    """Code that reads the job's file, and leaves the fitted calibrator in ``model``."""
    if name == RAW:
        return "# No calibrator is needed. Use the model's own probabilities."
    if job.table is not None:
        return _table_recipe(job, name, path, str(label))
    if name == GEOMETRIC:
        inner = ", inner_layers=data.inner_layers" if job.source.inner_layers else ""
        imports, model = "GeometricCalibrator", f"GeometricCalibrator(data.output_layer{inner})"
    else:
        first, last = (
            ("LogitTransformer", _SCORE_CLASSES[name])
            if name in _SCORE_CLASSES
            else ("AngleTransformer", "BaconClassifier")
        )
        options = {"density": "kde", "delta": KDE_DELTA} if name == "BACON (kde)" else bacon_options
        imports, model = (
            f"{first}, {last}",
            f"make_pipeline({first}(data.output_layer), {last}({_arguments(options)}))",
        )
    rows = 'data.inputs("val")' if name == GEOMETRIC else "data.val_features"
    lines = [] if name == GEOMETRIC else ["from sklearn.pipeline import make_pipeline"]
    lines += [
        f"from skbacon import {imports}, load_decision_vectors",
        "",
        f"data = load_decision_vectors({path!r})",
    ]
    return "\n".join([*lines, f"model = {model}", f"model.fit({rows}, data.val_labels)"])


def _table_recipe(job: Job, name: str, path: str, label: str) -> str:
    assert job.table is not None
    columns, classes, kind = (
        job.X.columns.tolist(),
        job.source.labels.tolist(),
        _SCORE_CLASSES[name],
    )
    read = f"pd.read_parquet({path!r})"
    if job.table.options is not None:
        options = job.table.options | {
            "decimal": "," if uses_decimal_commas(job.table, columns) else "."
        }
        unusual = {key: value for key, value in options.items() if value != _DEFAULTS[key]}
        arguments = [repr(path), _arguments(unusual), f"converters={{{label!r}: str.strip}}"]
        read = f"pd.read_csv({', '.join(filter(None, arguments))})"
    named = "columns" if classes == columns else repr(classes)
    return "\n".join(
        [
            "import pandas as pd",
            f"from skbacon import {kind}",
            "",
            f"columns = {columns!r}",
            f"table = {read}.dropna(subset=columns)",
            f"model = {kind}(input={job.source.input!r}, classes={named})",
            f"model.fit(table[columns], table[{label!r}].astype(str))",
        ]
    )


def _arguments(options: dict[str, object]) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in options.items())
