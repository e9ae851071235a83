"""Give a rendered page its contents list, and explain each term in the section where it first appears."""

import re

from markupsafe import Markup

from fundus_audit.pages.glossary import TERMS

# Users' text is escaped by now, so these match only what the templates wrote.
_SECTION = re.compile(r'<h2(?: id="(?P<id>[\w-]+)")?>(?P<title>.*?)</h2>(?:\s*<p>.*?</p>)?', re.DOTALL)
_TAG = re.compile(r"<[^>]*>")
_FEWEST_LISTED = 3


def outlined(rendered: Markup) -> Markup:
    """The first screen is what comes before the first plain <h2>. Its terms and the contents follow it."""
    body = str(rendered)  # or whatever is joined to it would be escaped
    sections = list(_SECTION.finditer(body))
    ends = [*(section.start() for section in sections), len(body)]
    unexplained = dict(TERMS)
    first_screen = body[: ends[0]] + _terms(body[: ends[0]], unexplained)
    contents, parts = [], []
    for number, (section, end) in enumerate(zip(sections, ends[1:], strict=True), 1):
        anchor, title = section["id"] or f"section-{number}", section["title"]
        contents.append(f'<li><a href="#{anchor}">{title}</a></li>')
        opening = f'<h2 id="{anchor}">{body[section.start("title") : section.end()]}'
        parts += [opening, _terms(body[section.start() : end], unexplained), body[section.end() : end]]
    if len(contents) >= _FEWEST_LISTED:
        first_screen += f'<nav aria-label="Contents"><h3>Contents</h3><ol>{"".join(contents)}</ol></nav>'
    return Markup(first_screen + "".join(parts))


def _terms(html: str, unexplained: dict[str, tuple[str, str]]) -> str:
    """Takes the terms that it explains out of `unexplained`."""
    text = _TAG.sub(" ", html)
    places = {term: re.search(rf"\b(?:{spelling})\b", text) for term, (spelling, _) in unexplained.items()}
    found = sorted((place.start(), term) for term, place in places.items() if place)
    entries = [
        Markup("<div><dt>{}:</dt> <dd>{}</dd></div>").format(t, unexplained.pop(t)[1]) for _, t in found
    ]
    return f'<dl class="terms">{"".join(entries)}</dl>' if entries else ""
