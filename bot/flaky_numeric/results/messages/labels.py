"""Tells from the words before a number whether it is a largest error, an average one, or a tolerance."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from flaky_numeric.results.messages.numbers import NUMBER, is_whole

_WORDS = {
    "error": r"diff(?:erence)?s?|err(?!ors)(?:or)?|delta|deviation",
    "tolerance": r"tol(?:erance)?s?",
    "atol": r"atol",
    "rtol": r"rtol",
    "absolute": r"abs(?:olute)?",
    "relative": r"rel(?:ative)?",
    "largest": r"max(?:imum|imal)?|largest|greatest|worst|peak",
    # Any statistic but the largest.
    "average": r"mean|median|average|avg|min(?:imum)?|smallest|rms|std(?:dev)?|sum|total|percentile|p\d\d",
    # Errors in the plural are usually counted.
    "filler": r"errors|is|of|was|the|per|element(?:wise)?|squared|stat(?:istic)?s",
}
_PART = re.compile("|".join(f"(?P<{meaning}>{words})" for meaning, words in _WORDS.items()), re.I)
_KNOWN = re.compile(rf"(?:(?:{'|'.join(_WORDS.values())})_?){{1,5}}", re.I)
_TOKEN = re.compile(
    rf"(?<![\w.])(?P<number>{NUMBER})"
    rf"(?: (?:\(|on (?=average))(?P<after>{_WORDS['largest']}|{_WORDS['average']})(?:\)|(?<=on average)))?"
    r"|(?P<word>\w+|\|\w{1,20}\|)|(?P<opening>:[ \t]{0,8}\n|[:({])|(?P<slash>/)|(?P<end>[^\w \t=.'\")-])",
    re.I,
)
_ASPECTS = {
    "subject": ("atol", "rtol", "tolerance", "error"),
    "scale": ("relative", "absolute"),
    # An operator may be called `mean`, as in `mean max_diff=0.1`.
    "statistic": ("largest", "average"),
}


@dataclass(frozen=True, slots=True)
class Label:
    """Says what a number is, as far as its words tell. `_ASPECTS` lists each field's values."""

    subject: str | None = None
    scale: str | None = None
    statistic: str | None = None

    def within(self, outer: "Label") -> "Label":
        """Fill in what this label leaves open from the label that it stands under."""
        return Label(
            self.subject or outer.subject, self.scale or outer.scale, self.statistic or outer.statistic
        )


@dataclass(frozen=True, slots=True)
class Figure:
    value: float
    start: int
    label: Label
    is_implied: bool
    """Whether no word calls the number an error. `max_abs` may also be the size of an input."""


def labelled_figures(text: str) -> Iterator[Figure]:
    """Yield the errors and tolerances of a text.

    A label such as `max` takes the rest of its meaning from its heading, as in `abs error: mean 1, max 2`, or
    from the label before it, as in `mean abs error 1, max 2`. An unknown word ends the reach of both.
    """
    reader = _Reader()
    for token in _TOKEN.finditer(text):
        if token["number"]:
            if figure := reader.figure(token):
                yield figure
        elif token["word"] and _KNOWN.fullmatch(token["word"].strip("|")):
            reader.words.add(token["word"])
        elif token["opening"]:
            reader.open(token["opening"])
        elif token["slash"]:
            reader.words.has_slash = True
        elif token[0] in ",;" or (token[0] == "\n" and reader.is_block):
            reader.words = _Words()
        else:
            reader = _Reader()


@dataclass(slots=True)
class _Words:
    """Collects the known words since the last number."""

    groups: list[Label] = field(default_factory=list)
    """The labels of the groups of words that a colon or a bracket has closed."""
    meanings: set[str] = field(default_factory=set)
    statistics: list[str] = field(default_factory=list)
    has_slash: bool = False

    def add(self, word: str) -> None:
        for part in _PART.finditer(word):
            self.meanings.add(meaning := part.lastgroup or "")
            if meaning in _ASPECTS["statistic"]:
                self.statistics.append(meaning)

    def close_group(self) -> None:
        label = Label(
            *(next(filter(self.meanings.__contains__, aspect), None) for aspect in _ASPECTS.values())
        )
        if label != Label():
            self.groups.append(label)
        self.meanings = set()


@dataclass(slots=True)
class _Reader:
    words: _Words = field(default_factory=_Words)
    outer: Label = Label()
    is_heading: bool = False
    """Whether `outer` is a heading, and not just the previous label."""
    is_block: bool = False
    """Whether the heading has a line of its own, and so reaches the lines below."""
    queued: list[Label] = field(default_factory=list)
    """The labels for the later numbers of `mean/max error: 1/2`, the last one first."""

    def open(self, punctuation: str) -> None:
        self.words.close_group()
        self.is_block |= punctuation.endswith("\n") and any(group.subject for group in self.words.groups[-2:])

    def figure(self, token: re.Match[str]) -> Figure | None:
        words, self.words = self.words, _Words()
        words.close_group()
        words.add(token["after"] or "")
        words.close_group()
        if words.groups:
            label, is_implied = self._label(words.groups)
            # As in `launch error: maximum is 1024`.
            is_a_count = is_whole(token["number"]) and not (label.scale or words.groups[-1].subject)
            if is_a_count and not words.has_slash:
                return None
            listed = words.statistics if words.has_slash else []
            self.queued = [replace(label, statistic=statistic) for statistic in reversed(listed)]
        elif self.queued:
            is_implied = False
        else:
            return None
        label = self.queued.pop() if self.queued else label
        return Figure(float(token["number"]), token.start(), label, is_implied) if label.subject else None

    def _label(self, groups: list[Label]) -> tuple[Label, bool]:
        heading, own = Label(), groups[-1]
        for group in groups[:-1]:
            heading = group.within(heading)
        if heading.subject:
            self.outer, self.is_heading = heading, True
        else:
            own = own.within(heading)
        if own.subject:
            if not (self.is_heading and own.subject == self.outer.subject):
                self.outer, self.is_heading = own, False
            return own, False
        if self.outer.subject == "error" or (self.outer.subject == "tolerance" and not own.statistic):
            return own.within(self.outer), not self.is_heading
        self.outer = replace(own, subject="error") if own.scale and own.statistic else Label()
        return self.outer, True
