"""Put a network's classes in order, from the healthy one to the most severe."""

import re
from collections.abc import Sequence

from fundus_models.errors import InputError

# The first that fits a name, in lower case and with only its letters, gives its grade.
_GRADES = {
    r"no(apparent)?(dr|diabeticretinopathy|retinopathy|disease)|no[nt]refer": 0,
    r"^((normal|healthy)(eye|retina|fundus)?|none?|no|negative|nrdr)$": 0,
    r"mild": 1,
    r"moderate": 2,
    r"severe": 3,
    r"npdr|nonprolif": 2,
    r"prolif|pdr": 4,
}


def class_order(
    classes: Sequence[str], healthy: str | None, given: Sequence[str] | None, graded: bool
) -> tuple[int, ...]:
    """The places of `classes` in their right order. Unless they are `graded`, only the healthy one moves."""
    if len(set(classes)) < len(classes):
        raise InputError(f"Two classes have one name: {', '.join(classes)}. Check --classes.")
    if given:
        order = tuple(_place(classes, name, "--class-order") for name in given)
        if sorted(order) != list(range(len(classes))):
            raise InputError(f"--class-order must name each class once: {', '.join(classes)}.")
        if healthy and _place(classes, healthy, "--healthy") != order[0]:
            raise InputError(f"--class-order must start with the healthy class, {healthy}.")
        return order
    grades = _grades(classes)
    if healthy is None and grades.count(0) != 1:
        raise InputError(
            f"Which of the classes {', '.join(classes)} is the healthy one? Name it with --healthy."
        )
    first = grades.index(0) if healthy is None else _place(classes, healthy, "--healthy")
    rest = [place for place in range(len(classes)) if place != first]
    if graded and len({grades[place] for place in rest} - {None, 0}) == len(rest):
        return first, *sorted(rest, key=lambda place: grades[place] or 0)
    known = [grade for place in rest if (grade := grades[place])]
    if graded and len(rest) > 1 and (first or known != sorted(known)):
        raise InputError(
            f"The classes {', '.join(classes)} are not in order of severity, and their names do not give it. "
            "List them with --class-order, from the healthy one to the most severe."
        )
    return first, *rest


def means_referable(classes: Sequence[str]) -> bool:
    return len(classes) == 2 and any(re.search("refer|^n?rdr$", _plain(name)) for name in classes)


def _grades(classes: Sequence[str]) -> list[int | None]:
    """From words such as No_DR and Mild or, if no name has such a word, from a number in each."""
    words = [_grade_in_words(re.sub(r"\d", "", _plain(name))) for name in classes]
    numbers = [re.findall(r"\d+", name) for name in classes]
    if set(words) == {None} and all(len(found) == 1 for found in numbers):
        return [int(number) for (number,) in numbers]
    return words


def _grade_in_words(letters: str) -> int | None:
    return next((grade for pattern, grade in _GRADES.items() if re.search(pattern, letters)), None)


def _place(classes: Sequence[str], name: str, flag: str) -> int:
    names = [_plain(each) for each in classes]
    if _plain(name) not in names:
        raise InputError(f"{flag} {name} is not one of the classes, which are {', '.join(classes)}.")
    return names.index(_plain(name))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
