"""The Markdown of artifacts."""

import re
from collections.abc import Iterable, Mapping, Sequence


def code(text: str) -> str:
    """A code span, inside which Markdown and HTML mean nothing."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {' '.join(text.splitlines())} {fence}"


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [titles, ["---"] * len(titles), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def links(ui_url: str | None, paths: Mapping[str, str]) -> str:
    """Links into `branchwork ui`, by their text."""
    if not ui_url:
        return "For links here, run `branchwork ui` and give its address in `BRANCHWORK_UI_URL`."
    return " · ".join(f"[{text}](<{ui_url.rstrip('/')}/{path}>)" for text, path in paths.items())
