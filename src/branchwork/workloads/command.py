"""Any script, in any language: `RUN... train REQUEST.json`, then `RUN... evaluate REQUEST.json`."""

import os
import shutil
import sys
from pathlib import Path

from pydantic import ConfigDict, Field

from branchwork.config.base import Frozen
from branchwork.errors import UserError

OWN_PYTHON = "branchwork-python"
"""As the program, the interpreter that Branchwork runs on, whether or not its environment is activated."""

_SCRIPTS = (".py", ".sh", ".r", ".jl", ".js", ".rb", ".pl", ".lua")
SOURCE_SUFFIXES = (
    *_SCRIPTS,
    ".bash",
    ".mjs",
    ".ts",
    ".m",
    ".pyx",
    ".c",
    ".h",
    ".cc",
    ".cpp",
    ".cu",
    ".rs",
    ".go",
    ".java",
)


class Command(Frozen):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    run: tuple[str, ...] = Field(
        min_length=1, description="The program and its arguments; never a shell line."
    )
    own_test: bool = Field(False, description="Whether it holds test data of its own, apart from `data`.")

    def arguments(self) -> list[str]:
        """The command as this machine runs it."""
        program, *rest = self.run
        if program == OWN_PYTHON or (program in ("python", "python3") and not shutil.which(program)):
            program = sys.executable
        return [program, *rest]

    def check_runnable(self, folder: Path, key: str = "run") -> None:
        program, *rest = self.arguments()
        if not shutil.which(str(folder / program) if os.sep in program else program):
            if (folder / program).is_file():
                hint = (
                    f"it must be executable and written as ./{Path(program).name}, or follow its interpreter"
                )
            else:
                hint = "give each argument as an item of the list" if " " in program else "is it installed?"
            raise UserError(f"workload.{key}: cannot find the program {program!r}; {hint}")
        script = rest[0] if rest and not rest[0].startswith("-") else ""
        if script.lower().endswith(_SCRIPTS) and not (folder / script).exists():
            raise UserError(f"workload.{key}: there is no {script} in {folder}")
