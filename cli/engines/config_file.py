"""Reads vLLM's `--config` file, since its flags also decide an engine's GPUs and names."""

import json
from collections.abc import Sequence
from pathlib import Path

import yaml

from shared.errors import FatalError


def config_arguments(arguments: Sequence[str]) -> list[str]:
    """The flags in the file that follows `--config`, if any, as vLLM would spell them out."""
    if "--config" not in arguments[:-1]:
        return []
    path = Path(arguments[arguments.index("--config") + 1])
    try:
        config = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise FatalError(f"vLLM's --config {path}: {' '.join(str(error).split())}") from None
    if not isinstance(config, dict):
        raise FatalError(f"vLLM's --config {path}: expected lines such as `max-model-len: 4096`.")
    return [each for name, value in config.items() for each in _as_arguments(f"--{name}", value)]


def _as_arguments(flag: str, value: object) -> list[str]:
    match value:
        case True:
            return [flag]
        case False | []:
            return []
        case list():
            return [flag, *map(str, value)]
        case dict():
            return [flag, json.dumps(value, default=str)]
    return [flag, str(value)]
