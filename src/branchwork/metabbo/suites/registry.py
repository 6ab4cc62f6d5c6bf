"""Suites by name. Importing this loads no torch."""

from functools import cache
from pathlib import Path
from typing import Any

from branchwork.config.plugins import find_class
from branchwork.errors import UserError, suggestion
from branchwork.metabbo.suites import catalogue
from branchwork.metabbo.suites.protocol import Suite

BBOB = "bbob"
BUILT_IN: dict[str, Suite] = {
    BBOB: catalogue.BbobSuite(),
    "bbob-noisy": catalogue.NoisySuite(),
    "bbob-largescale": catalogue.LargeScaleSuite(),
    "zdt": catalogue.ZdtSuite(),
    "dtlz": catalogue.DtlzSuite(),
    "wfg": catalogue.WfgSuite(),
    "niching": catalogue.NichingSuite(),
    "multitask": catalogue.MultitaskSuite(),
    "uav": catalogue.UavSuite(),
}


def suite_named(name: str) -> Suite:
    """A built-in suite, or `module:Class` from the current folder or an installed package.

    Raises:
        UserError: There is no such suite, or the class is not a complete `Suite`.
    """
    if name in BUILT_IN:
        return BUILT_IN[name]
    if ":" not in name:
        raise UserError(f"unknown suite {name!r}; {suggestion(name, [*BUILT_IN, 'module:Class'])}")
    cls: Any = find_class(name, {}, Path.cwd(), "suite")
    return _built(cls, name)


def check_suite(name: str) -> str:
    """Returns the name, once `suite_named` has accepted it."""
    suite_named(name)
    return name


@cache
def _built(cls: type[Suite], name: str) -> Suite:
    if Suite not in cls.__mro__:
        raise UserError(f"suite {name} should be a subclass of branchwork.metabbo.Suite")
    if not len(getattr(cls, "functions", ())) or cls.problem is Suite.problem:
        raise UserError(f"suite {name} needs a list `functions` and a method `problem`")
    try:
        return cls()
    except Exception as error:
        raise UserError(f"cannot build suite {name}: {type(error).__name__}: {error}") from error
