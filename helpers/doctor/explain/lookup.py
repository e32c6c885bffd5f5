"""What the catalogue says of a kind, for a caller that has found the fault itself and has no log."""

from contextlib import suppress
from typing import NamedTuple

from helpers.doctor.explain.kinds import Sentence, catalogue


class Description(NamedTuple):
    title: str
    cause: str
    fix: str


def describe(kind: str, **details: str) -> Description:
    """A sentence is left out if it depends on a log, or on a detail that is not given."""

    def paragraph(sentences: list[Sentence]) -> str:
        said = []
        for sentence in sentences:
            if not (sentence.when or sentence.system or sentence.language):
                with suppress(KeyError):
                    said.append(sentence.say.format_map(details))
        return " ".join(said)

    entry = next(entry for entry in catalogue() if entry.name == kind)
    return Description(entry.title, paragraph(entry.cause), paragraph(entry.fix))
