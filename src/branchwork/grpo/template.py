"""A model's chat template: what it writes around messages, and whether it has a format for tools."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cached_property, lru_cache
from typing import Any

from jinja2 import TemplateError

from branchwork.errors import UserError
from branchwork.grpo.environment import ChatMessage
from branchwork.grpo.tools import Call, describe_tools, find_calls

_PLAIN_TEMPLATE = (
    "{% for m in messages %}{{ m.role | capitalize }}: {{ m.content }}"
    "{{ eos_token if m.role == 'assistant' }}{{ '\n' }}{% endfor %}"
    "{{ 'Assistant:' if add_generation_prompt }}"
)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
# Markers that are rendered in place of texts, to find where a template puts those.
_SAID, _SLOT, _CUT = "BRANCHWORKSAID", "BRANCHWORKSLOT", "BRANCHWORKCUT"
_PROBE_PARAMETERS = {"type": "object", "properties": {"x": {"type": "string", "description": "A text."}}}
_PROBE = {
    "type": "function",
    "function": {"name": "probe", "description": _CUT, "parameters": _PROBE_PARAMETERS},
}


class Template:
    """Renders with the recipe's options and date, so that a prompt is the same on every day."""

    def __init__(self, processor: Any, endings: Sequence[str], options: Mapping[str, Any], day: date) -> None:
        self._processor, self._endings = processor, endings
        given = processor.chat_template or _PLAIN_TEMPLATE
        self._options = options
        self._templates = {
            name: _TODAY.sub(lambda call: json.dumps(day.strftime(call[2])), text)
            for name, text in (given if isinstance(given, dict) else {"default": given}).items()
        }
        self.frame = lru_cache(maxsize=None)(self._find_frame)

    def opening(self, messages: Sequence[ChatMessage], tools: str) -> list[str]:
        """The text up to where the model starts to write, cut so that each piece has at most one picture."""
        schemas = json.loads(tools) if tools and self.takes_tools else None
        if tools and not schemas:
            messages = self._with_instructions(messages, describe_tools(tools))
        left = sum(not isinstance(part, str) for message in messages for part in message.parts)
        rendered = []
        for role, parts in messages:
            marked: list[object] = []
            for part in parts:
                left -= not isinstance(part, str)
                marked += [part] if isinstance(part, str) or not left else [part, _CUT]
            rendered.append(self._message(role, *marked))
        return self._render(rendered, schemas).split(_CUT)

    def tool_results(self, calls: Sequence[Call], results: Sequence[str]) -> str:
        """From the token that ends the model's turn to where it writes again. Needs `takes_tools`."""
        after = self._exchange(calls, results).partition(_SAID)[2]
        return after[min(after.index(ending) for ending in self._endings if ending in after) :]

    @cached_property
    def takes_tools(self) -> bool:
        """Whether the template shows tools and their results, and writes calls as JSON that we can read."""
        probe = [Call("probe", {"x": _SAID})]
        try:
            whole, results = self._exchange(probe, [_SLOT]), self.tool_results(probe, [_SLOT])
        except ValueError:
            return False
        written = whole.partition(_SLOT)[0].rpartition("</think>")[2]
        return _CUT in whole and _SLOT in results and probe[0] in find_calls(written)

    @cached_property
    def _takes_system(self) -> bool:
        try:
            return _SAID in self._render([self._message("system", _SAID), self._message("user", "Go.")])
        except UserError:
            return False

    def _with_instructions(self, messages: Sequence[ChatMessage], text: str) -> list[ChatMessage]:
        first, *rest = messages
        if first.role == "system":
            return [ChatMessage("system", (*first.parts, f"\n\n{text}")), *rest]
        if self._takes_system:
            return [ChatMessage("system", (text,)), *messages]
        return [ChatMessage(first.role, (f"{text}\n\n", *first.parts)), *rest]

    def _exchange(self, calls: Sequence[Call], results: Sequence[str]) -> str:
        """The model's own turn is kept as tokens, so one stand-in call serves for any."""
        identity = "call00001"  # Mistral's template wants nine letters or digits
        call = {"id": identity, "type": "function", "function": {"name": "probe", "arguments": {"x": _SAID}}}
        answers = [
            {**self._message("tool", text), "name": one.name, "tool_call_id": identity}
            for one, text in zip(calls, results, strict=True)
        ]
        asking = {**self._message("assistant", ""), "tool_calls": [call]}
        return self._render([self._message("user", "Go."), asking, *answers], [_PROBE])

    def _find_frame(self, first: bool, with_picture: bool) -> tuple[str, str]:
        """What the template writes before and after the text of a user's message."""
        earlier = [] if first else [self._message("user", "Go."), self._message("assistant", _SAID)]
        rendered = self._render([*earlier, self._message("user", _SLOT, *[None] * with_picture)])
        before, _, after = rendered.rpartition(_SAID)[2].partition(_SLOT)
        return before, after

    def _message(self, role: str, *parts: object) -> dict[str, Any]:
        """Any part that is no text stands for a picture."""
        if not hasattr(self._processor, "tokenizer"):
            return {"role": role, "content": "".join(map(str, parts))}
        content = [{"type": "text", "text": p} if isinstance(p, str) else {"type": "image"} for p in parts]
        return {"role": role, "content": content}

    def _render(self, messages: list[dict[str, Any]], tools: list[Any] | None = None) -> str:
        template = self._templates["tool_use" if tools and "tool_use" in self._templates else "default"]
        options = {"chat_template": template, **self._options, **({"tools": tools} if tools else {})}
        try:
            return str(
                self._processor.apply_chat_template(
                    messages, add_generation_prompt=True, tokenize=False, **options
                )
            )
        except (TemplateError, TypeError) as error:
            raise UserError(f"the model's chat template refuses the messages: {error}") from None
