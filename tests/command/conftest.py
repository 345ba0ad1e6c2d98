import pytest

from skbacon._report import page


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def _no_page(monkeypatch):
    monkeypatch.setattr(page, "as_html", lambda *_: "")
