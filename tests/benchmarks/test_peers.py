import sys

import pytest

from benchmarks.experiments import peers


@pytest.fixture
def _broken_netcal(tmp_path, monkeypatch):
    (tmp_path / "netcal.py").write_text("raise AttributeError('too new a torch')")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("netcal", "netcal.scaling"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    peers.try_import.cache_clear()
    yield
    peers.try_import.cache_clear()


@pytest.mark.usefixtures("_broken_netcal")
def test_a_peer_that_cannot_load_is_skipped_and_named(capsys):
    calibrators = peers.peer_calibrators()
    assert "scikit-learn sigmoid" in calibrators
    assert "netcal temperature" not in calibrators
    assert "Skipping netcal.scaling, which cannot be loaded: Attribute" in capsys.readouterr().err
