"""Draw the tables and figures of the manual's page from the results in the repository."""

import re
from pathlib import Path

import pandas as pd

from benchmarks.study.figures import result_figures
from benchmarks.study.presets import PRESETS
from benchmarks.study.tables import as_markdown, make_tables

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[2] / "docs" / "study.md"
_START = "<!-- Drawn by benchmarks.study.publish -->"
_END = "<!-- End of what is drawn -->"
_SHOWN = "methods", "classes", "shares"


def publish(page: Path = PAGE) -> None:
    """Replace the marked part of the page, and write its figures beside it."""
    parts = []
    for path in sorted(RESULTS.glob("*/results.csv"), reverse=True):
        preset = PRESETS[path.parent.name]
        results = pd.read_csv(path)
        parts += [f"## Results of `{preset.name}`", as_markdown(make_tables(preset, results))]
        for name, caption, figure in result_figures(results):
            if name in _SHOWN:
                file = f"figures/study-{preset.name}-{name}.png"
                figure.savefig(page.parent / file, dpi=90)
                parts.append(f"![{caption}]({file})")
    drawn = "\n\n".join([_START, *parts, _END])
    text = re.sub(f"(?s){_START}.*{_END}", lambda _: drawn, page.read_text(encoding="utf-8"))
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    publish()
