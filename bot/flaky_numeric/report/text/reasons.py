"""Words the reasons for which an experiment gave no answer, or the base could not be compared."""

import shlex

from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.model.report import Prose, quoted
from flaky_numeric.report.text.phrases import capitalised, listed, source_of_failure

# In these templates, `source` names the run in which the test first failed: CI, or the scan.
REASONS = {
    Reason.SKIPPED: "The rerun skipped it ({detail}), and a skip is not a pass.",
    Reason.MISSING: "The rerun found no such test.",
    Reason.BROKEN: "The rerun gave no usable result: {detail}.",
    Reason.OUT_OF_MEMORY: "The rerun ran out of memory, which says nothing about this failure.",
    Reason.OTHER_DEVICE: "It passed on {detail}, but {source} failed it on {device}.",
    Reason.OTHER_FAILURE: "It failed in another way than in {source}: {detail}.",
    Reason.OUT_OF_BUDGET: (
        "The budget ran out before the experiments were done. A larger `--budget` would let them finish."
    ),
    Reason.INTERRUPTED: "The triage was interrupted before the experiments were done.",
    Reason.NOT_CONFIRMED: "It failed in some reruns, but not again in a fresh process.",
    Reason.ONLY_IN_THE_SCAN: "It failed twice in the scan, but in none of the experiments that followed.",
    Reason.OTHER_ERROR_THAN_IN_CI: (
        "It passes alone and fails after the suspects, but with a different error than in {source}."
    ),
    Reason.RERUNS_DISAGREE: "The same rerun sometimes fails and sometimes passes, for no known cause.",
    Reason.WORSE_IN_CI_ORDER: "It does worse in {source}'s order than alone, for no known cause.",
    Reason.WORSE_WHEN_REPEATED: (
        "It does worse when it has already run in the same process. "
        "The code under test, or the test itself, keeps something from one call to the next."
    ),
    Reason.FAILS_ONLY_WHEN_FORCED: (
        "It fails when {detail} is forced, but it does not fail in {source}'s order."
    ),
    Reason.TOO_SLOW: "That takes longer than the time that was left. A larger `--budget` would allow it.",
    Reason.HOOK_FAILED: "A hook failed: {detail}.",
    Reason.NOT_HIDDEN: "{detail} could not be hidden from it.",
    Reason.INPUT_DATA: "It cannot run without the files that earlier runs have left.",
    Reason.NO_PASS_TO_FOLLOW: "No rerun passed all the tests before {detail}.",
    Reason.SKIPPED_TEST_UNHEARD: "The rerun gave no result for {detail}.",
    Reason.SKIPPED_TEST_FAILS: (
        "{source} skipped {detail} or expected it to fail. It fails once this test passes."
    ),
    Reason.ERROR_GROWS: "The safest of them still pass, but with a larger error, so others may fail.",
    Reason.SEEDS_CHANGE_NOTHING: "Other seeds did not change what the test compares, so they show nothing.",
    Reason.NEARLY_ALL_SEEDS_FAIL: (
        "Nearly all other seeds fail. The expected values may be hard-coded for one seed, "
        "or the code may be wrong."
    ),
    Reason.EXPECTED_VALUES_TIED_TO_SEED: (
        "All other seeds fail against the same expected values, which are hard-coded for one seed."
    ),
    Reason.NOT_RERUN: "Nothing was rerun.",
    Reason.CONTAMINATED: "",
    Reason.TOO_CLOSE_TO_CALL: "The runs could not show whether this change made the error larger.",
    Reason.ONLY_OUTLIERS_DIFFER: (
        "Apart from its rare large misses, the errors are no larger than the base's. "
        "Those are too few to show whether this change brought them."
    ),
    Reason.BOUND_EDITED: "This change edits the bound and moves the errors too, so they cannot be compared.",
    Reason.FAILS_DIFFERENTLY: "The base fails too, but with another message, or in fewer or other subtests.",
    Reason.ONLY_EXAMPLE_DIFFERS: (
        "The base does better on that example, which Hypothesis chose because this change fails it. "
        "On new examples, the errors are no larger than the base's."
    ),
    Reason.INPUTS_MAY_DIFFER: (
        "The base does better, but the test may draw inputs where no seed reaches, as in native code "
        "or a child process that could not be followed. "
        "So this change may have given it other inputs, or may have made the error larger."
    ),
    Reason.STORED_FILES_DIFFER: (
        "The base does better, but the two sides read different files that earlier runs had left, such as "
        "{detail}. It could not be shown that the base does better without them."
    ),
    Reason.STORED_FILES_SHARED: (
        "The test reads {detail}, which this change's code may have made, and could not be run without it."
    ),
    Reason.PASSES_COLD: (
        "It passes without the files that earlier runs have left. This change's code may have made them, "
        "so a failure of the base with those files does not clear it."
    ),
    Reason.LATER_CHECK_FAILS: (
        "A check that {source} did not reach fails on this change, and the base does better: {detail}"
    ),
    Reason.LATER_CHECKS_UNSEEN: (
        "The base fails in the same way. But the test may have stopped before its last check, so this change "
        "may have broken what it checks later."
    ),
    Reason.DIES_BEFORE_THE_END: (
        "The base crashes or hangs in the same way. But the test never finishes, so this change may have "
        "broken what it checks later."
    ),
    Reason.ONLY_ONE_FIGURE: (
        "The base fails too. But the check shows at most one figure, such as the largest error. One element "
        "that is far off hides all the others, so this change may have broken those."
    ),
    Reason.OTHER_ELEMENTS_MISS: (
        "The base fails too, but its mismatches differ, so the change may have broken some."
    ),
    Reason.OTHER_ELEMENTS_WORSE: (
        "The base's largest error is no smaller. But the mismatched elements are typically further off with "
        "this change."
    ),
    Reason.ONLY_CIS_INPUTS_DIFFER: (
        "The base does better from {source}'s random state, and nothing shows that it drew other inputs. "
        "Over other seeds, the errors are no larger than the base's. "
        "This change may only round differently, or may be wrong where few inputs reach."
    ),
    Reason.MAY_HAVE_LOST_ITS_SEED: (
        "The base fails only on inputs that the reruns gave it, and passes on its own. "
        "This change may have removed or broken the test's seeding."
    ),
    Reason.SEED_OVERRIDDEN: (
        "The project seeds a part of this test's inputs, and the comparison over seeds overrode that. "
        "With the project's own seeds, the runs did not show that this change is no worse."
    ),
    Reason.INPUTS_MAY_FOLLOW_FOLDER: (
        "The base does better, but on other inputs. A copy of this change in another folder did not repeat "
        "the failure, so the seed may come from a path."
    ),
}


def problem_text(problem: Problem, evidence: Evidence) -> Prose:
    """Return the sentence that explains a problem."""
    if problem.reason is Reason.MISSING and problem.detail:
        return _missing_options(shlex.split(problem.detail), source_of_failure(evidence.case))
    return fill_in(REASONS[problem.reason], evidence, problem.detail)


def fill_in(template: str, evidence: Evidence, detail: str = "") -> Prose:
    """Make a sentence of a template that may name `source`, `detail` and `device`."""
    case = evidence.case
    return capitalised(
        template.format(
            source=source_of_failure(case), detail=quoted(detail or "unknown"), device=quoted(case.device)
        )
    )


def _missing_options(options: list[str], source: Prose) -> Prose:
    """Word the advice for a test that needs the project's own options. Either all have values, or none."""
    has_values = "=" in options[0]
    given = shlex.quote(shlex.join(options) if has_values else f"{options[0]}=...")
    return (
        "The rerun has this test only with other parameters, which the project's own options may choose. "
        + (
            f"It seems to lack {listed(options)}. "
            if has_values
            else f"These are {listed(options, most=8)}. "
        )
        + f"Pass what {source} had, as in {quoted(f'--pytest-args={given}')} or the input `pytest_args`, "
        "or record the tests' run."
    )
