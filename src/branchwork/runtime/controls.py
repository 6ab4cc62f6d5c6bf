"""Characters that a terminal would obey, or that hide or reorder the text around them."""

import re

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def plain(text: object) -> str:
    """Control characters spelled out, such as `\\x1b`; line feeds and tabs stay."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], str(text))
