import pytest

from benchmarks.__main__ import COMMANDS, main


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_imports_and_answers_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    # The study names itself as a module, which also runs it.
    usage = capsys.readouterr().out.replace("benchmarks.study", "benchmarks study")
    assert usage.split()[:5] == ["usage:", "python", "-m", "benchmarks", name]


def test_an_empty_folder_is_refused_with_the_command_that_fills_it(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["guarantees", str(tmp_path)])
    assert "python -m benchmarks build-tables" in capsys.readouterr().err
