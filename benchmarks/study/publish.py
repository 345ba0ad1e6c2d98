"""Draw the tables and figures of the manual's page from the results in the repository."""

import re
from pathlib import Path

import pandas as pd

from benchmarks.study.claims import evidence
from benchmarks.study.figures import result_figures
from benchmarks.study.presets import PRESETS, Preset
from benchmarks.study.tables import as_markdown, make_tables

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[2] / "docs" / "study.md"
_START = "<!-- Drawn by benchmarks.study.publish -->"
_END = "<!-- End of what is drawn -->"
# The page has the paper's methods for all of these, and every method and figure for the first.
_PRESETS = "finetune", "scratch", "cpu"
_FIGURES = "classes", "shares"


def page_tables() -> str:
    """The tables of all the kept results, as Markdown."""
    results = pd.concat(map(_read, _PRESETS), ignore_index=True)
    networks = tuple(network for name in _PRESETS for network in PRESETS[name].networks)
    tables = make_tables(Preset("all", networks), results)
    for network in networks[1:]:
        tables.pop(f"Every method on {network.name}", None)
    return as_markdown(tables | {"Evidence for the verdicts": evidence(results)})


def publish(page: Path = PAGE) -> None:
    """Replace the marked part of the page, and write its figures beside it."""
    parts = [page_tables()]
    for name, caption, figure in result_figures(_read(_PRESETS[0])):
        if name in _FIGURES:
            file = f"figures/study-{name}.png"
            figure.savefig(page.parent / file, dpi=90)
            parts.append(f"![{caption}]({file})")
    drawn = "\n\n".join([_START, *parts, _END])
    text = re.sub(f"(?s){_START}.*{_END}", lambda _: drawn, page.read_text(encoding="utf-8"))
    page.write_text(text, encoding="utf-8")


def _read(preset: str) -> pd.DataFrame:
    return pd.read_csv(RESULTS / preset / "results.csv")


if __name__ == "__main__":
    publish()
