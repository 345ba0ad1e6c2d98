"""The report of a log."""

from typing import Any

import pandas as pd

from skbacon._plots.monitor import MonitorDisplay
from skbacon._report.rendering import image, render

# A longer list is no use to a reader. The written file and the JSON have all.
_MOST_LISTED = 200


def as_html(title: str, table: pd.DataFrame, found: dict[str, Any]) -> str:
    """One page that needs no network."""
    metrics = [name for name in ("prevalence", "precision", "recall", "accuracy") if name in table]
    drawn = (
        [*metrics, "log_loss"][:4]
        if table["n_labels"].any()
        else [name for name in metrics if f"expected_{name}" in table]
    )
    images = [
        image(
            MonitorDisplay(table, metric=metric).plot,
            f"The {metric.replace('_', ' ')} in each period",
            (4.8, 3.2),
        )
        for metric in drawn
    ]
    return render(
        "log.html", title=title, metrics=metrics, images=images, most=_MOST_LISTED, **found
    )
