"""Tests rendering a report as Markdown."""

import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flaky_numeric.model.report import Edit, Experiment, Lines, Origin, Report, Suggestion, ToleranceChange
from flaky_numeric.model.results import NearMiss
from flaky_numeric.report.render.markdown import COMMENT_LIMIT, render_comment
from support.rendering import Page, assert_inert
from support.samples import HOSTILE, bug, flake, victim


def rendered(*findings, **fields):
    return render_comment(Report(findings=findings, **fields))


def test_real_bugs_come_first_and_victims_of_one_cause_share_a_block():
    comment = rendered(victim("test_a"), victim("test_b"), bug())
    assert comment.startswith("**1 real failure, 2 flaky** on `NVIDIA H100`")
    assert comment.index("Regression, caused by this change") < comment.index(
        "Flaky, not caused by this change"
    )
    assert comment.count("**Fix:** Restore `torch.default_dtype` when `test_half_layer` ends,") == 1
    assert "| Alone | 0/3 | 3.5e-8 | under 0.01× |" in comment


def edited(path):
    return bug(origin=Origin(path, 7), edit=Edit((Lines(path, 7, 8),)))


def test_the_cause_comes_first_with_a_link_and_the_experiments_are_folded():
    comment = render_comment(
        Report(findings=(edited("a b/k.py"),)), source_url="https://host/o/r/blob/abc1234"
    )
    seen, _, folded = comment.partition("<details>")
    assert "Because of the edit at [`a b/k.py:7-8`](https://host/o/r/blob/abc1234/a%20b/k.py#L7), " in seen
    assert "**Fix:**" in seen and "|" not in seen and "| Alone |" in folded and "**Reproduce:**" in folded


@pytest.mark.parametrize("path", ["../../../../other/repo", "/etc/passwd", *HOSTILE])
def test_an_origin_links_only_into_the_repository(path):
    comment = render_comment(Report(findings=(edited(path),)), source_url="https://host/o/r/blob/abc1234")
    links = re.findall(r"\]\(https://host/o/r/blob/abc1234/(\S*)#L7\)", comment)
    assert all(re.fullmatch(r"[\w%./~-]+", link) and ".." not in link and link[0] != "/" for link in links)
    assert_inert(re.sub(r"\]\(https://host/o/r/blob/abc1234/\S*#L7\)", "]", comment))


def test_a_table_with_no_figures_has_no_columns_for_them():
    comment = rendered(bug(kind="crash", measurement=None, trials=(Experiment("Alone", 3, 3),)))
    assert "| Alone | 3/3 |\n" in comment and "| Error" not in comment


def test_thousands_of_parameters_are_one_group():
    comment = rendered(*(bug(f"test_gemm[{number}]") for number in range(5_000)))
    assert comment.count("🔴") == 1 and "(and 4,999 more)" in comment


def test_detail_gives_way_to_every_real_headline():
    real = [bug(f"test_real_{number}", message="x" * 3_000) for number in range(500)]
    comment = rendered(*(flake(f"test_flaky_{number}") for number in range(500)), *real)
    assert len(comment) <= COMMENT_LIMIT and "Left out for length: 500 more" in comment
    assert all(f"test_real_{number}`" in comment for number in range(500))


PIECES = [piece for text in HOSTILE for piece in text.split(" ")] + [" ", "\n", "`", "\\", "|"]


@given(st.sampled_from(HOSTILE) | st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_every_field_of_a_forks_report_stays_text(text):
    # Bare words in a note cannot be told from our own, and do nothing.
    text = text.replace("injected", "@everyone").replace("onerror", "").replace("bold", "")
    near = NearMiss(text, flake().measurement, device=text)
    finding = replace(
        victim(text, polluter=text),
        **dict.fromkeys(("message", "device", "repro"), text),
        **dict.fromkeys(("notes", "suspects", "passed_on"), (text,)),
        trials=(Experiment(text, 1, 1, device=text, note=text),),
    )
    comment = rendered(
        finding,
        flake(suggestion=Suggestion(text, 2, 100, 1e-3)),
        near_misses=(near,),
        tolerance_changes=(ToleranceChange(text, 1, text, 1, 2, 2),),
        warnings=(text,),
        versions={"torch": text},
        commit=text,
    )
    assert_inert(comment)
    assert Page(comment).tags.count("table") == 3


@pytest.mark.parametrize("name", ["test_a[x|y]", "test_a[`]", "__init__"])
def test_a_name_keeps_its_table_whole(name):
    page = Page(rendered(near_misses=(NearMiss(name, flake().measurement),)))
    assert page.tags.count("td") == 4 and page.tags.count("code") == 1 and name not in page.live_text
