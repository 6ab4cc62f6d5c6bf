import logging
import sys

import pytest

from branchwork.cli.app import main


@pytest.fixture
def branchwork(tmp_path, monkeypatch, capsys):
    """Runs a command in this process. Returns its exit status, standard output and standard error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("branchwork"), "handlers", [])  # main changes both
    monkeypatch.setattr(logging.getLogger("branchwork"), "propagate", True)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["branchwork", *arguments])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run
