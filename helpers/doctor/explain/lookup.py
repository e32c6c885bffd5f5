"""What the catalogue says of a kind, for a caller that has found the fault itself and has no log."""

from typing import NamedTuple

from helpers.doctor.explain.findings import Passage, paragraph
from helpers.doctor.explain.kinds import catalogue
from helpers.doctor.explain.option_names import FLAGS, OptionNames


class Description(NamedTuple):
    title: str
    cause: str
    fix: str


def describe(kind: str, names: OptionNames = FLAGS, **details: str) -> Description:
    """A sentence is left out if it depends on a log, or on a detail that is not given."""
    entry = next(entry for entry in catalogue() if entry.name == kind)
    no_log = [Passage("", details)]
    return Description(entry.title, paragraph(entry.cause, no_log), paragraph(entry.fix, no_log, names=names))
