"""What a reply can hold besides prose."""

import re
from dataclasses import dataclass

FORM = "An edit is <<<<<<< SEARCH, old lines, =======, new lines, >>>>>>> REPLACE, each on lines of its own."


@dataclass(frozen=True)
class Replacement:
    """A SEARCH/REPLACE edit, a hunk of a diff, or a pair of blocks that show before and after."""

    file: str | None
    search: str
    text: str
    lead: str = ""
    """The prose between the previous code and this."""
    is_labelled: bool = False
    """Whether `file` stood as a heading, and was not only mentioned in a sentence."""
    is_diff: bool = False
    """Whether it is a hunk or a pair of blocks, which may only restate another edit."""
    line: int | None = None
    """Where a diff says that `search` starts, once the hunks before it are applied."""
    below: str = ""
    """A line that a diff names as coming before `search`, such as the head of its function."""


@dataclass(frozen=True)
class Block:
    """Fenced text: a whole file, a part of one, or something that the prose quotes."""

    file: str | None
    text: str
    lead: str = ""
    is_labelled: bool = False
    language: str = ""

    @property
    def sentence(self) -> str:
        """The last sentence before it, with any label after that."""
        lines = [line for line in self.lead.split("\n") if line.strip()]
        ends = [re.split(r"(?<=[.!?]) +", line.strip())[-1] for line in lines]
        return " ".join(ends[-2 if self.is_labelled else -1 :])


CodeEdit = Replacement | Block
