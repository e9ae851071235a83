"""Read the YAML files that users write: recipes and configuration."""

from pathlib import Path
from typing import Any

import yaml

from fundus_models.errors import InputError


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if (spelling := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(problem=f"{spelling!r} is set twice", problem_mark=key.start_mark)
            seen.add(spelling)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """The file's `name: value` pairs, with top-level names in lower case."""
    try:
        with path.open("rb") as file:
            content = yaml.load(file, _Loader)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict | None):
        raise InputError(f"{path} must hold `name: value` lines.")
    return {str(key).lower(): value for key, value in (content or {}).items()}
