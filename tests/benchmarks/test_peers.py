import subprocess
import sys
from pathlib import Path


def test_a_peer_that_cannot_load_is_skipped_and_named(tmp_path):
    for name in "netcal", "probmetrics":
        (tmp_path / f"{name}.py").write_text("raise AttributeError('too new a torch')")
    code = "import sys; sys.path[0:0] = sys.argv[1:]; import benchmarks.peers as p; print(*p.PEERS)"
    done = subprocess.run(
        [sys.executable, "-c", code, tmp_path],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "Skipping netcal" in done.stderr
    assert "scikit-learn sigmoid" in done.stdout
    assert "netcal" not in done.stdout
