"""Renders the templates, dropping detail until the text fits."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment
from markupsafe import Markup

from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.report import Experiment, Finding, Prose, Report
from flaky_numeric.model.results import function_of, name_of
from flaky_numeric.report.causes import Cause, Standing, causes_of
from flaky_numeric.report.render import escaping, links
from flaky_numeric.report.text import advice, figures, headlines, scans
from flaky_numeric.report.text.phrases import listed
from flaky_numeric.report.text.table import Row, rows_of

# GitHub refuses 65,536 characters; the rest is room for our marker.
COMMENT_LIMIT = 64_000
# GitHub drops a summary of over 1 MiB, and a character can take four bytes.
SUMMARY_LIMIT = 250_000

COMMENT_TEMPLATE = "comment.md.j2"
MAX_LISTED = 20
MAX_FUNCTIONS_LISTED = 50
MAX_RISKS_IN_A_COMMENT = 5
MAX_MARGINS = 10
MAX_PATCHES = 3

_ICONS = {"real": "🔴", "unexplained": "🔴", "flaky": "🟡"}


@dataclass(frozen=True, slots=True)
class Patch:
    """Describes a verified patch as the templates see it."""

    diff: str
    """The unified diff, or nothing if it is too long to be shown whole."""
    trials: Sequence[Experiment]
    device: str
    note: Prose


@dataclass(frozen=True, slots=True)
class Block:
    """Describes one cause as the templates see it."""

    finding: Finding
    standing: Standing
    icon: Markup
    title: str
    headline: Prose
    issue: int | None = None
    rows: Sequence[Row] = ()
    remarks: Sequence[Prose] = ()
    fix: Prose = ""
    repro: str = ""
    histogram: str = ""
    message: str = ""
    other_tests: Sequence[str] = ()
    """The cause's further victims, and its collateral failures."""
    origin_url: str = ""
    patches: Sequence[Patch] = ()
    no_patch: Prose = ""
    """The reason that there is no patch, if one was asked for."""


@dataclass(frozen=True, slots=True)
class _Detail:
    """Says which parts of a report are rendered."""

    margins: bool = True
    excerpts: bool = True
    explained: int = 30
    """The number of causes that get more than their headline."""
    flaky: bool = True
    sentences: bool = True
    listed: int | None = None


def _levels_of_detail(causes: int) -> Iterator[_Detail]:
    yield (detail := _Detail())
    yield (detail := replace(detail, margins=False))
    yield (detail := replace(detail, excerpts=False))
    yield from (detail := replace(detail, explained=count) for count in (15, 7, 3, 1, 0))
    yield (detail := replace(detail, flaky=False))
    yield (detail := replace(detail, sentences=False))
    while causes:
        causes = min(causes, 4_000) * 3 // 4
        yield replace(detail, listed=causes)


def block_of(
    cause: Cause,
    issue: int | None = None,
    explained: bool = True,
    excerpts: bool = True,
    source_url: str = "",
) -> Block:
    """Prepare a cause for the templates.

    Unless `explained`, the block has only its headline. `excerpts` adds the message, histogram and other
    tests.
    """
    finding = cause.finding
    # Red would say that the job has failed.
    icon = Markup(
        "🟠" if finding.is_risk and not finding.flaky else "🟡" if finding.is_risk else _ICONS[cause.standing]
    )
    block = Block(finding, cause.standing, icon, headlines.title(finding), headlines.headline(cause), issue)
    block = replace(block, origin_url=links.url_of(finding.origin, source_url))
    if not explained:
        return block
    repro = finding.repro or ""
    has_figures = finding.measurement or any(row.runs for row in finding.trials)
    block = replace(
        block,
        rows=rows_of(cause) if has_figures else (),
        remarks=list(headlines.remarks(cause)),
        fix=advice.fix(finding),
        # A command that is cut short would be worse than none. The report has it whole.
        repro=repro if len(repro) <= escaping.MAX_BLOCK_LENGTH else "",
        patches=list(map(patch_of, cause.patched[:MAX_PATCHES])),
        no_patch="" if cause.patched else finding.patch_note or "",
    )
    if not excerpts:
        return block
    others = [*cause.tests[1:], *(finding.test for finding in cause.collateral)]
    first = {function_of(test): test for test in reversed(others)}
    # Every function is named before a second parameter of any.
    others.sort(key=lambda test: first[function_of(test)] != test)
    return replace(
        block,
        histogram=figures.histogram(finding.spread) if finding.spread else "",
        message=finding.message,
        other_tests=others[: max(MAX_LISTED, min(len(first), MAX_FUNCTIONS_LISTED))],
    )


def patch_of(finding: Finding) -> Patch:
    diff, trials = (finding.patch or "").replace("\r\n", "\n").removesuffix("\n"), finding.patch_trials
    device = next(filter(None, (experiment.device for experiment in trials)), "")
    shown = diff if len(diff) <= escaping.MAX_BLOCK_LENGTH else ""
    return Patch(shown, trials[:MAX_LISTED], device, finding.patch_note or "")


@functools.cache
def environment() -> jinja2.Environment:
    """Return the Jinja environment. It escapes all that a template prints as `Prose`, unless a filter has."""
    jinja = ImmutableSandboxedEnvironment(
        loader=jinja2.PackageLoader("flaky_numeric"),
        autoescape=True,
        finalize=lambda value: value if isinstance(value, Markup) else escaping.prose(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.filters.update(code=escaping.code, cell=escaping.cell, block=escaping.block, linked=_linked)
    jinja.filters.update(
        number=figures.number, error=figures.error_of, ratio=figures.ratio_of, loosening=headlines.loosening
    )
    jinja.filters.update(times=figures.times)
    return jinja


def _linked(text: Prose, block: Block) -> Markup:
    return links.linked(text, block.finding.origin, block.origin_url)


def render_comment(
    report: Report,
    limit: int = COMMENT_LIMIT,
    issues: Mapping[str, int] | None = None,
    run_url: str = "",
    template: str | None = None,
    source_url: str = "",
    is_summary: bool = False,
) -> str:
    """Render the report as Markdown of at most `limit` characters.

    `issues` has the number of each known flake's issue, by test. `template` is the source of the user's own.
    """
    try:
        compiled = _compiled(template)
        causes, risks = causes_of(report.findings), causes_of(report.risks)
        for detail in _levels_of_detail(len(causes)):
            context = _context(report, causes, detail, issues or {}, source_url)
            context |= _scan_context(report, risks, detail, issues or {}, source_url, is_summary)
            text = compiled.render(context, run_url=Markup(run_url))
            if len(text) <= limit:
                break
        return text[:limit].strip() + "\n"
    except Exception as error:
        # A template can raise whatever its expressions do.
        if template is None:
            raise
        raise UnusableInput(f"the template cannot be rendered: {type(error).__name__}: {error}") from error


def _compiled(source: str | None) -> jinja2.Template:
    """Compile the user's template. One that only defines blocks extends the built-in template."""
    jinja = environment()
    if source is None:
        return jinja.get_template(COMMENT_TEMPLATE)
    tree = jinja.parse(source)
    only_overrides = tree.find(jinja2.nodes.Block) and not tree.find(jinja2.nodes.Extends)
    return jinja.from_string(f'{{% extends "{COMMENT_TEMPLATE}" %}}{source}' if only_overrides else source)


def _context(
    report: Report, causes: Sequence[Cause], detail: _Detail, issues: Mapping[str, int], source_url: str
) -> dict[str, object]:
    shown = [cause for cause in causes if detail.flaky or cause.standing != "flaky"][: detail.listed]
    blocks = [
        block_of(
            cause,
            issues.get(cause.finding.test),
            index < detail.explained,
            detail.excerpts,
            source_url,
        )
        for index, cause in enumerate(shown)
    ]
    if not detail.sentences:
        blocks = [replace(block, headline=listed([name_of(block.finding.test)])) for block in blocks]
    most = MAX_LISTED if detail.explained else 3
    near_misses = report.near_misses[:most] if detail.margins else ()
    return {
        "report": report,
        "tally": headlines.tally(report),
        "setting": headlines.context_line(report),
        "causes": blocks,
        "omitted_causes": len(causes) - len(blocks),
        "tolerance_changes": report.tolerance_changes[:most],
        "omitted_tolerance_changes": max(0, len(report.tolerance_changes) - most),
        "near_misses": near_misses,
        "omitted_near_misses": len(report.near_misses) - len(near_misses),
        "warnings": report.warnings[:most],
    }


def _scan_context(
    report: Report,
    risks: Sequence[Cause],
    detail: _Detail,
    issues: Mapping[str, int],
    source_url: str,
    is_summary: bool,
) -> dict[str, object]:
    """Return the templates' variables for a scan. The summary lists more than a comment, and the margins."""
    most = min(MAX_LISTED if is_summary else MAX_RISKS_IN_A_COMMENT, detail.explained)
    margins = scans.margin_rows(report, MAX_MARGINS) if is_summary and detail.margins else []
    return {
        "risks": [
            block_of(cause, issues.get(cause.finding.test), True, detail.excerpts, source_url)
            for cause in risks[:most]
        ],
        "omitted_risks": max(0, len(risks) - most),
        "drift": [
            f"{scans.headline_of(drift)} {scans.suspects_of(drift)}".strip() for drift in report.drift[:most]
        ],
        "omitted_drift": max(0, len(report.drift) - most),
        "coverage": list(map(scans.coverage_text, report.scans[:MAX_LISTED] if detail.margins else ())),
        "margins": margins,
        "chart": scans.chart_of(margins),
    }
