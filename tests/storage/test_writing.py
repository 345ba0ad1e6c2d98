"""A draft is as accessible as its file will be, and is never left behind."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from skbacon._storage.writing import replacing

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="It needs signals and modes.")


def write(path):
    """The mode of the draft's folder, and the handler of SIGTERM meanwhile."""
    with replacing(path) as draft:
        draft.write_text("new")
        return draft.parent.stat().st_mode & 0o777, signal.getsignal(signal.SIGTERM)


def test_sigterm_leaves_the_old_file_and_still_ends_the_process(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    script = f"""
import signal
from skbacon._storage.writing import replacing
try:
    with replacing({str(path)!r}) as draft, replacing({str(path)!r} + ".json"):
        draft.write_text("half")
        signal.raise_signal(signal.SIGTERM)
except BaseException:
    pass
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGTERM
    assert {each: each.read_text() for each in tmp_path.iterdir()} == {path: "old"}


def test_a_programs_own_handler_stays_and_any_thread_may_write(tmp_path):
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        assert write(tmp_path / "out")[1] is signal.default_int_handler
    finally:
        signal.signal(signal.SIGTERM, before)
    write(tmp_path / "out")
    assert signal.getsignal(signal.SIGTERM) == before
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(write, tmp_path / "out").result()[1] == before


def test_only_a_private_file_is_drafted_in_a_private_folder(tmp_path):
    path = tmp_path / "out"
    before = os.umask(0o022)
    try:
        assert write(path)[0] == 0o755
        assert write(path)[0] == 0o755
        path.chmod(0o600)
        assert write(path)[0] == 0o700
    finally:
        os.umask(before)
    assert path.stat().st_mode & 0o777 == 0o600
