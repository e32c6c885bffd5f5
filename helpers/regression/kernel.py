"""The kernel's standard output and error. A flood is stopped here, before it fills any memory."""

from ipykernel.iostream import OutStream

from helpers.regression.output_limits import CUT, MOST_PRINTED


class LimitedStream(OutStream):
    _printed = 0

    def write(self, string: str) -> int | None:  # type: ignore[override]
        room = MOST_PRINTED - self._printed
        if not isinstance(string, str):
            return super().write(string)  # It raises the usual error.
        self._printed += len(string)
        if len(string) <= room:
            super().write(string)
        elif room >= 0:
            note = f"{CUT} a notebook may print {MOST_PRINTED:,} characters to {self.name}.]"
            super().write(f"{string[:room]}\n{note}\n")
        return len(string)
