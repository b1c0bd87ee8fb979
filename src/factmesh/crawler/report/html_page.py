"""A crawl's report as one HTML page, which loads nothing and runs nothing."""

from collections.abc import Mapping
from importlib import resources

from factmesh.api.crawls import Document, Report, Violation
from factmesh.crawler.report.outline import problem_of
from factmesh.crawler.report.svg import drawing_of, escape

POLICY = "default-src 'none'; style-src 'unsafe-inline'"

_MAX_ROWS = 10_000
_MAX_FAULTS = 1000
_LEGEND = (
    "Grounded: reached from the root by CIDs alone, so every byte is what was cited. Published: "
    "reached by way of the web, where a document can change. Secondary: outside the chain. "
    "An arrow leads to what a document cites."
)


def page_of(report: Report, labels: Mapping[str, str]) -> str:
    """`labels` has the names of sites, by id."""
    style = (resources.files(__package__) / "page.css").read_text()
    verdict, *facts = report.summary
    drawing, drawn = drawing_of(report)
    finished = report.finished[:19].replace("T", " ")
    total = len(report.documents)
    folded = f" It shows {drawn:,} of {total:,} documents." if drawn < total else ""
    passed = "unchecked" if report.checked == 0 else "passed"
    look = passed if report.complete and report.conforms else "failed"
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Crawl {report.id}: {escape(verdict)}</title><style>{style}</style></head><body>
<header class="{look}">
<h1>{escape(verdict)}</h1><p>{_code(report.url)}</p>
<ul>{"".join(f"<li>{escape(line)}</li>" for line in facts)}</ul>
<p><small>Crawl {report.id}, finished {escape(finished)} UTC</small></p>
</header><main>
<h2>Chain of custody</h2><p class="faint">{_LEGEND}{folded}</p>
<div class="wide" tabindex="0">{drawing}</div>
{_faults("Violations", report.violations, report.violation_count)}
{_faults("Warnings", report.warnings, len(report.warnings))}
<h2>Documents</h2>{_table(report, labels)}
{_names(report)}
</main></body></html>
"""


def _code(text: str) -> str:
    return f"<code>{escape(text)}</code>"


def _faults(heading: str, faults: list[Violation], count: int) -> str:
    listed = "".join(map(_fault, faults[:_MAX_FAULTS]))
    rest = count - len(faults[:_MAX_FAULTS])
    more = f'<p class="faint">And {rest:,} more.</p>' if rest else ""
    return f"<h2>{heading}</h2>{listed}{more}" if faults else ""


def _fault(fault: Violation) -> str:
    fields = {
        "Document": _code(fault.document),
        "Node": _code(fault.focus),
        "Path": fault.path and _code(fault.path),
        "Value": fault.value and _code(fault.value),
        "Chain": f"<ol>{''.join(f'<li>{_code(url)}</li>' for url in fault.chain)}</ol>",
        "Fix": escape(fault.mend),
    }
    rows = "".join(f"<dt>{name}</dt><dd>{html}</dd>" for name, html in fields.items() if html)
    return f"<article><h3>{escape(fault.message)}</h3><dl>{rows}</dl></article>"


def _table(report: Report, labels: Mapping[str, str]) -> str:
    faulty = {violation.document for violation in report.violations}
    rows = [(problem_of(doc, faulty), number, doc) for number, doc in enumerate(report.documents)]
    rows.sort(key=lambda row: (not row[2].fails_crawl, not row[0]))
    body = "".join(_row(*row, labels) for row in rows[:_MAX_ROWS])
    rest = len(rows) - _MAX_ROWS
    more = f'<p class="faint">The JSON report has {rest:,} more.</p>' if rest > 0 else ""
    head = "<th>Document</th><th>Grade</th><th>Status</th><th>Depth</th><th>Triples</th>"
    return f'<div class="wide" tabindex="0"><table><tr>{head}</tr>{body}</table></div>{more}'


def _row(problem: str | None, number: int, document: Document, labels: Mapping[str, str]) -> str:
    name = f" ({label})" if (label := labels.get(document.signer or "")) else ""
    annotations = (
        document.reason,
        document.mend,
        document.signer and f"Its signature holds: {document.signer}{name}",
        document.withdrawn and f"It is {document.withdrawn}.",
        document.left_out and "It was left out.",
        *document.notes,
    )
    small = "".join(f"<small>{escape(str(text))}</small>" for text in annotations if text)
    status = f'<b class="wrong">{escape(problem)}</b>' if problem else "ok"
    cells = (
        _code(document.url) + small,
        escape(document.grade),
        status,
        f"{document.depth:,}",
        f"{document.triples:,}",
    )
    return f'<tr id="d{number}">{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'


def _names(report: Report) -> str:
    items = "".join(
        f"<li>{_code(name.url)} <small>{escape(name.reason)}</small></li>"
        for name in report.names[:_MAX_FAULTS]
    )
    heading = "<h2>Agents and activities with no document of their own</h2>"
    return f"{heading}<ul>{items}</ul>" if items else ""
