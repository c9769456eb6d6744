"""The shell that every page shares. Text is escaped here; parameters named `*_html` are not."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files
from numbers import Real

from mrseg.version import __version__

RESEARCH_ONLY = "mrseg is for research, not for diagnosis."
# The browser itself then refuses to fetch anything.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


def document(kind: str, title: str, parts_html: Iterable[str], head_html: str = "") -> str:
    """One self-contained page."""
    style, script = (
        files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js")
    )
    body = "\n".join(parts_html)
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
{head_html}
<title>{escape(title)} - mrseg</title><link rel="icon" href="data:,">
<style>{style}</style></head>
<body><header><p>mrseg {__version__} · {escape(kind)}</p><h1>{escape(title)}</h1></header>
<main>{body}</main>
<footer>{RESEARCH_ONLY}</footer>
<script>{script}</script></body></html>
"""


def section(name: str, heading: str, note: str, *parts_html: str) -> str:
    lead = f'<p class="note">{escape(note)}</p>' if note else ""
    return f'<section id="{name}"><h2>{escape(heading)}</h2>{lead}{"".join(parts_html)}</section>'


def notice(tone: str, heading: str, items: Sequence[str] = ()) -> str:
    """A coloured box. `tone` is "good", "plain", "doubtful" or "failed"."""
    points = f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>" if items else ""
    return f'<div class="notice {tone}"><strong>{escape(heading)}</strong>{points}</div>'


def columns(parts_html: Iterable[str], kind: str = "columns") -> str:
    return f'<div class="{kind}">{"".join(parts_html)}</div>'


def swatch(colour: str, text: str) -> str:
    return f'<span class="key"><i style="background:{colour}"></i>{escape(text)}</span>'


def as_number(value: object) -> float | None:
    """A finite number, or text that spells one; otherwise None."""
    if isinstance(value, bool) or not isinstance(value, Real | str):
        return None
    try:
        number = float(value)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def cell(value: object, spec: str = ".4g") -> str:
    """A table cell. Only floats are reformatted, so that an identifier such as 007 survives."""
    number = as_number(value)
    if number is None:
        missing = value is None or isinstance(value, float)
        return f"<td>{'n/a' if missing else escape(str(value))}</td>"
    text = format(value, spec) if isinstance(value, float) else escape(str(value))
    return f'<td class="number" data-sort="{number!r}">{text}</td>'


def row(*values: object) -> str:
    return f"<tr>{''.join(map(cell, values))}</tr>"


def table(headings: Sequence[str], rows_html: Iterable[str], *, sortable: bool = False) -> str:
    form = "<th><button>{}</button></th>" if sortable else "<th>{}</th>"
    head = "".join(form.format(escape(heading)) for heading in headings)
    return (
        f'<div class="scroll"><table class="{"sortable" if sortable else "plain"}">'
        f"<thead><tr>{head}</tr></thead><tbody>{''.join(rows_html)}</tbody></table></div>"
    )


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
