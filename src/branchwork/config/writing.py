"""Writing a campaign file that a person can go on editing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML

from branchwork.config.base import explain
from branchwork.config.campaign import Campaign
from branchwork.errors import UserError


def write_campaign(keys: Mapping[str, Any], file: Path) -> None:
    """Write `keys` as YAML, in their order.

    Raises:
        UserError: They are not a campaign, or `file` exists.
    """
    try:
        Campaign.model_validate(keys)
    except ValidationError as error:
        raise explain(error) from None
    if file.exists():
        raise UserError(f"{file} exists already; name another place, or remove it")
    yaml = YAML()
    yaml.default_flow_style, yaml.width = None, 110
    file.parent.mkdir(parents=True, exist_ok=True)
    yaml.dump(dict(keys), file)
