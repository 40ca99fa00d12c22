"""One HTML page that holds a model's plots, tables and warnings, and needs nothing else."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import replace
from html import escape
from pathlib import PurePath

from emfit.data import Account
from emfit.modelfile.fitted import Fitted
from emfit.report.plots.render import svg
from emfit.report.plots.style import Plot, Section
from emfit.report.table import Table
from emfit.report.tables import tables
from emfit.report.terminal import inert

_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<style>
body { max-width: 62rem; margin: auto; padding: 1rem; font: 1rem/1.45 system-ui, sans-serif; color: #222;
  background: #fff; overflow-wrap: break-word }
h1 { font-size: 1.6rem }
h2 { margin: 2.2rem 0 .5rem; border-bottom: 1px solid #ccc; font-size: 1.25rem }
h3 { margin: 1.4rem 0 .3rem; font-size: 1rem }
a { color: #0072b2 }
p { margin: .3rem 0 }
nav, .key { display: flex; flex-wrap: wrap; gap: .1rem 1rem; margin: .6rem 0; padding: 0; list-style: none }
.key i { display: inline-block; width: .8em; height: .8em; margin-right: .35em; print-color-adjust: exact }
.warning { margin: .6rem 0; padding: .5rem .8rem; border-left: 4px solid #e69f00; background: #fff6e0 }
figure { margin: 0 }
figcaption, .note { color: #555 }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(21rem, 100%), 1fr)); gap: 1rem }
.plots img { display: block; width: 100% }
.wide { grid-column: 1 / -1; overflow-x: auto }
.wide img { min-width: 38rem }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; border-bottom: 1px solid #e4e4e4; text-align: right; white-space: nowrap }
th:first-child { padding-left: 0; text-align: left }
tbody th { font-weight: normal }
</style>"""


def page(fitted: Fitted, account: Account, sections: Sequence[Section]) -> str:
    model = fitted.model
    # A page gets passed on, so it names the files but not the folders that hold them.
    read = replace(account, names=tuple(PurePath(name).name for name in account.names), spilled=False, notes=())
    files, noun = ", ".join(read.names[:3]) + ", …" * (len(read.names) > 3), model.latent.noun + "s" * (model.k > 1)
    title = _text(f"{files}: {model.latent.title} with {model.k} {noun}")
    headings = [*(section.title for section in sections), "Tables"]
    parts = [
        _HEAD,
        f"<title>{title}</title>\n<h1>{title}</h1>",
        *_paragraphs(read.lines(), "note"),
        *_paragraphs((f"Warning: {notice.message}" for notice in fitted.warnings), "warning"),
        "<nav>" + " ".join(f'<a href="#{_anchor(heading)}">{heading}</a>' for heading in headings) + "</nav>",
        *map(_section, sections),
        _heading("Tables"),
        *map(_table, tables(fitted)),
        "</html>\n",
    ]
    return "\n".join(parts)


def _text(text: str) -> str:
    return escape(inert(text))


def _paragraphs(sentences: Iterable[str], kind: str) -> list[str]:
    return [f'<p class="{kind}">{_text(sentence)}</p>' for sentence in sentences]


def _anchor(heading: str) -> str:
    return heading.lower().replace(" ", "-")


def _heading(heading: str) -> str:
    return f'<h2 id="{_anchor(heading)}">{heading}</h2>'


def _section(section: Section) -> str:
    key = "".join(f'<li><i style="background:{ink}"></i>{_text(label)}</li>' for label, ink in section.key.items())
    parts = [
        _heading(section.title),
        f"<figure><figcaption>{_text(section.caption)}</figcaption>",
        f'<ul class="key">{key}</ul>' * bool(key),
        '<div class="plots">',
        *map(_image, section.plots),
        "</div></figure>",
    ]
    return "\n".join(parts)


def _image(plot: Plot) -> str:
    image = f'<img alt="{_text(plot.title)}" src="data:image/svg+xml;base64,{b64encode(svg(plot)).decode()}">'
    return f'<div class="wide">{image}</div>' if plot.wide else image


def _table(table: Table) -> str:
    header = "".join(f'<th scope="col">{_text(cell)}</th>' for cell in table.header)
    parts = [
        f"<h3>{_text(table.title)}</h3>",
        '<div class="table"><table>' + f"<thead><tr>{header}</tr></thead>" * bool(header) + "<tbody>",
        *(_row(*row) for row in table.rows),
        "</tbody></table></div>",
        *_paragraphs(table.notes, "note"),
    ]
    return "\n".join(parts)


def _row(label: str, *cells: str) -> str:
    return f'<tr><th scope="row">{_text(label)}</th>' + "".join(f"<td>{_text(cell)}</td>" for cell in cells) + "</tr>"
