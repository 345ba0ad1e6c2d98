"""The manual's twelve weeks go as it says."""

import re
from pathlib import Path


def test_the_alarm_goes_off_in_week_eight_and_the_adapter_recovers():
    page = (Path(__file__).parents[2] / "docs/monitoring.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names := {})
    table = names["table"]
    assert table["alarm"].tolist() == [False] * 7 + [True] * 5
    assert table.loc[8, "accuracy_high"] < 0.9 < table.loc[8, "expected_accuracy"]
    assert table.loc[12, "accuracy"] > 0.9
    assert table.loc[12, "cause"] == "too high for class 7"
