"""Read the YAML files that users write: recipes and configuration."""

from pathlib import Path
from typing import Any

import yaml

from fundus_models.errors import InputError

_DEEPEST, _MOST_VALUES = 50, 100_000


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if (spelling := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(problem=f"{spelling!r} is set twice", problem_mark=key.start_mark)
            seen.add(spelling)
        return super().construct_mapping(node, deep)


def parse_yaml(text: str | bytes) -> Any:
    """Every fault is a `yaml.YAMLError`, including text past the limits on depth and size."""
    _check_limits(text)
    try:
        return yaml.load(text, _Loader)
    except ValueError as error:  # as for the date 2024-13-45
        raise yaml.YAMLError(str(error)) from error


def _check_limits(text: str | bytes) -> None:
    """An alias counts as all that it stands for, since a few lines of them can stand for billions."""
    values = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            sizes[event.anchor] = _MOST_VALUES  # until it ends, so that it cannot hold itself
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > _DEEPEST or values > _MOST_VALUES:
            raise yaml.YAMLError(f"it is over the limit of {_DEEPEST} levels or {_MOST_VALUES:,} values")


def read_yaml(path: Path) -> dict[str, Any]:
    """The file's `name: value` pairs, with top-level names in lower case."""
    try:
        content = parse_yaml(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict | None):
        raise InputError(f"{path} must hold `name: value` lines.")
    return {str(key).lower(): value for key, value in (content or {}).items()}
