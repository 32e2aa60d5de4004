"""Names the reasons why something could not be concluded. `report/` has the sentence for each."""

from dataclasses import dataclass
from enum import Enum, auto


class Reason(Enum):
    """Names why a run, an investigation, a control, a sweep or a comparison gave no answer."""

    # A run that is no evidence.
    SKIPPED = auto()
    MISSING = auto()
    BROKEN = auto()
    OUT_OF_MEMORY = auto()
    OTHER_DEVICE = auto()
    OTHER_FAILURE = auto()
    # An investigation that ended without a cause.
    OUT_OF_BUDGET = auto()
    INTERRUPTED = auto()
    NOT_CONFIRMED = auto()
    ONLY_IN_THE_SCAN = auto()
    OTHER_ERROR_THAN_IN_CI = auto()
    RERUNS_DISAGREE = auto()
    WORSE_IN_CI_ORDER = auto()
    WORSE_WHEN_REPEATED = auto()
    FAILS_ONLY_WHEN_FORCED = auto()
    # A control that could not run.
    TOO_SLOW = auto()
    HOOK_FAILED = auto()
    NOT_HIDDEN = auto()
    INPUT_DATA = auto()
    NO_PASS_TO_FOLLOW = auto()
    SKIPPED_TEST_UNHEARD = auto()
    # What a control found.
    SKIPPED_TEST_FAILS = auto()
    ERROR_GROWS = auto()
    LATER_CHECK_FAILS = auto()
    # A sweep that says nothing about the test's own inputs.
    SEEDS_CHANGE_NOTHING = auto()
    NEARLY_ALL_SEEDS_FAIL = auto()
    EXPECTED_VALUES_TIED_TO_SEED = auto()
    # A comparison with the base that has no answer.
    NOT_RERUN = auto()
    CONTAMINATED = auto()
    TOO_CLOSE_TO_CALL = auto()
    ONLY_OUTLIERS_DIFFER = auto()
    BOUND_EDITED = auto()
    FAILS_DIFFERENTLY = auto()
    INPUTS_MAY_DIFFER = auto()
    INPUTS_MAY_FOLLOW_FOLDER = auto()
    MAY_HAVE_LOST_ITS_SEED = auto()
    SEED_OVERRIDDEN = auto()
    ONLY_CIS_INPUTS_DIFFER = auto()
    ONLY_EXAMPLE_DIFFERS = auto()
    STORED_FILES_DIFFER = auto()
    STORED_FILES_SHARED = auto()
    PASSES_COLD = auto()
    LATER_CHECKS_UNSEEN = auto()
    DIES_BEFORE_THE_END = auto()
    ONLY_ONE_FIGURE = auto()
    OTHER_ELEMENTS_WORSE = auto()
    OTHER_ELEMENTS_MISS = auto()


@dataclass(frozen=True, slots=True)
class Problem:
    """Holds a reason, and the detail that its sentence quotes."""

    reason: Reason
    detail: str = ""
    """The user's own text, such as a skip's reason or a device's name."""

    @property
    def is_lack_of_time(self) -> bool:
        return self.reason in (Reason.OUT_OF_BUDGET, Reason.INTERRUPTED, Reason.TOO_SLOW)
