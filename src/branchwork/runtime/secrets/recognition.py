"""Telling a secret by the name that it is given under, or by its form."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

_PASSWORD = re.compile(r".*(password|passwd|passphrase)")
_SHORT_FOR_PASSWORD = ("pass", "pwd", "pw", "pat")
_SECRET = re.compile(r".*secret|.*apikey|(access|auth|api)token|credentials?|auth|authorization|cookie")
_GRANTS = {
    *("api", "access", "auth", "bearer", "session", "refresh", "secret", "private", "license", "account"),
    *("subscription", "service", "client", "bot", "hub", "hf", "huggingface", "github", "gh", "gitlab"),
    *("slack", "wandb", "openai", "anthropic", "kaggle", "comet", "neptune", "aws", "azure", "tracking"),
}
"""Before `key` or `token`, these words say that it grants access, unlike `sort` or `eos`."""
_OF_A_VOCABULARY = re.compile(r"[be]os|eot|pad|unk|sep|cls|mask|st(op|art)|end|special|image|max|min|per")
_ABOUT_A_SECRET = re.compile(r"file|path|dir|env|var|name|sock|type|mode|method|ur[il]|user|host")
_NO_SECRET = re.compile(
    r"(?i:true|false|yes|no|none|null|on|off|0|1)?|\$\{?[A-Z_]+\}?|\$\(.*|.*(\{[\w.-]+\}|<secret:).*"
    r"|\S+\.(json|ya?ml|toml|txt|pem|key|crt|env|ini|cfg|csv|jsonl|parquet|pt)",
    re.DOTALL,
)
"""A switch, a variable or a placeholder that stands for the value, or the file that holds it."""

_TOKENS = (
    r"sk-[\w-]*(?=[A-Za-z0-9]*[A-Z0-9])[A-Za-z0-9]{16}[\w-]*",  # OpenAI, Anthropic and their like
    r"(?:hf|gsk|r8|gh[pousr]|npm|[sr]k_live)_(?=[a-z]*[A-Z0-9])[A-Za-z0-9]{20,}",
    r"(?:github_pat_|glpat-|wandb_v1_|xox[abprs]-|pypi-AgE|ya29\.)[\w-]{20,}",
    r"pn[ub]_[A-Za-z0-9]{36}",  # Prefect
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    r"AIza[\w-]{35}",
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}",  # a JSON Web Token
)
_PRIVATE_KEY = r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----[\w\s+/=:,\\-]{40,}?-----END [A-Z ]+-----"
_FORMS = re.compile(rf"\b(?<!-)(?:{'|'.join(_TOKENS)})|{_PRIVATE_KEY}", re.ASCII)
"""The forms that well-known services give their tokens, and a private key."""
_LONG_WORD = re.compile(r"[\w-]{16}", re.ASCII)
_IN_CONTEXT = (
    re.compile(r"""://[\w.%+-]*:([^\s/"'<>]+)@(?=[\w\[])"""),
    re.compile(r"(?:Bearer|[Aa]uthorization: (?:Basic|[Tt]oken)) (?=[\w.~+/-]*\d)([\w.~+/=-]{12,})"),
    re.compile(r"hooks\.slack\.com/services/([\w/]{20,})"),
    re.compile(r"[?&](?:sig|X-Amz-Signature|X-Goog-Signature)=([\w%+/=-]{16,})"),
)


def is_secret(name: str, value: str) -> bool:
    """Whether an option or a variable with this name and value holds a secret.

    `key` and `token` have other meanings too, as in `--sort-key loss`, so for those the value counts.
    """
    *before, last = words_of(name) or [""]
    if _NO_SECRET.fullmatch(value):
        return False
    if _PASSWORD.fullmatch(last) or (last in _SHORT_FOR_PASSWORD and name.isupper() and before):
        return True
    if len(value) < 8:
        return False
    if last in _SHORT_FOR_PASSWORD:
        return bool(re.search(r"\d", value)) and name != "PWD"
    kind = before[-1] if before else ""
    if last == "key":
        return kind in _GRANTS or looks_random(value) or (name.isupper() and len(value) >= 20)
    if last == "token":
        may_be = name.isupper() or bool(re.fullmatch(r"[\w.-]*\d[\w.-]*", value))
        return not kind or kind in _GRANTS or (may_be and not _OF_A_VOCABULARY.fullmatch(kind))
    return bool(_SECRET.fullmatch(last))


def looks_random(value: str) -> bool:
    """Whether it is unlike any word, number or name that a person would choose."""
    if not re.fullmatch(r"(?=.*[A-Za-z])[\w+/=.:~-]{12,}", value, re.ASCII):
        return False
    return len(re.findall(r"\d", value)) >= 5 or bool(re.search(r"(?=[a-z]*[A-Z\d])[A-Za-z\d]{20}", value))


def by_form(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each secret whose form gives it away, such as the password in a URL."""
    if _LONG_WORD.search(text):  # which most logs lack, and which is much quicker to look for
        yield from (found.span() for found in _FORMS.finditer(text))
    for pattern in _IN_CONTEXT:
        yield from (found.span(1) for found in pattern.finditer(text) if not _NO_SECRET.fullmatch(found[1]))


def secret_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """The name of each variable that holds a secret, by that secret, which may be a part of its value."""
    return {secret: name for name, value in sorted(variables.items()) for secret in _secrets_in(name, value)}


def words_of(name: str) -> list[str]:
    """In lower case, whether they are joined by signs or as in `apiKey`."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


@lru_cache(4096)
def _secrets_in(name: str, value: str) -> list[str]:
    """A variable's name may go on after the word that counts, as `SECRET_KEY_BASE` does."""
    *before, last = words_of(name) or [""]
    named = not _ABOUT_A_SECRET.fullmatch(last) and any(
        is_secret(word, value) and (looks_random(value) or word not in ("key", "token")) for word in before
    )
    if not (named or is_secret(name, value)):
        return [value[start:end] for start, end in by_form(value)]
    return [] if value.startswith("/") and os.path.lexists(value) else [value.strip()]
