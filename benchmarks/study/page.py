"""Write the study's figures and tables, and one page that shows them all."""

from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.study.presets import Preset

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>The BACON study</title>
<style>
  body { font: 16px/1.5 system-ui, sans-serif; max-width: 68rem; margin: 2rem auto; padding: 1rem }
  table { border-collapse: collapse; font-variant-numeric: tabular-nums }
  th, td { padding: 0.3rem 0.8rem; text-align: left; border-bottom: 1px solid #d9dee3 }
  img { max-width: 100% }
</style>
<h1>The BACON study</h1>
"""


def write_page(
    out: Path,
    preset: Preset,
    tables: Mapping[str, pd.DataFrame],
    figures: Iterable[tuple[str, str, Figure]],
) -> Path:
    """Write figures/*.png and index.html."""
    n_seeds = preset.n_seeds - 1
    parts = [
        _HEAD,
        f"<p>Preset <code>{preset.name}</code>. Means over {n_seeds} seeds, ± 2·sd/√{n_seeds}. "
        "ECE is taken at the network's predicted class.</p>",
    ]
    for title, table in tables.items():
        parts += [f"<h2>{escape(title)}</h2>", table.reset_index().to_html(index=False, border=0)]
    (out / "figures").mkdir(exist_ok=True)
    for name, caption, figure in figures:
        figure.savefig(out / "figures" / f"{name}.png", dpi=100)
        caption = escape(caption)
        parts += [f"<h2>{caption}</h2>", f'<img alt="{caption}" src="figures/{name}.png">']
    page = out / "index.html"
    page.write_text("\n".join(parts), encoding="utf-8")
    return page
