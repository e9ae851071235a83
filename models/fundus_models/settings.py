"""The base of every validated setting."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Settings(BaseModel):
    """Immutable, and refuses unknown keys. A field's docstring is its help text."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


def describe_problems(error: ValidationError) -> str:
    """Each rejected setting by name, with what is wrong."""
    lines = []
    for problem in error.errors():
        name = ".".join(map(str, problem["loc"]))
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            message = "there is no such setting; check its spelling"
        lines.append(f"{name}: {message}" if name else message)
    return "\n".join(lines)
