"""`record`: one line that keeps a measurement."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, SupportsFloat, TypeGuard

from pydantic import BaseModel, Field, StrictStr, ValidationError, model_validator

from helpers.book.records.journal import Event, write_event
from helpers.book.records.units import is_of_time, milliseconds_in
from helpers.errors import InputError

if TYPE_CHECKING:
    from helpers.measure import Timing

_ENOUGH_CALLS = 10
_PERCENTILE = re.compile(r"(?<![a-z])p(\d\d(?:\.\d+)?)(?!\d)", re.IGNORECASE)
_EXPECTED = {
    "name": "a name is text",
    "unit": "a unit is text",
    "better": '`better` is "lower" or "higher"',
    "tolerance": 'a tolerance is an amount, such as 0.5, or a share of the baseline, such as "25%"',
}

Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]


class Measurement(BaseModel, frozen=True):
    name: Annotated[StrictStr, Field(pattern=r"\S")]
    value: Number
    unit: StrictStr
    better: Literal["lower", "higher"]
    tolerance: Annotated[Number, Field(ge=0)] | Annotated[str, Field(pattern=r"^\d+(\.\d+)?%$")] | None = None
    low: Number | None = None
    """With `high`, the spread: the 10th and 90th percentiles of a Timing, whose median is `value`."""
    high: Number | None = None
    fastest: Number | None = None
    """A Timing's fastest call, which other work on the machine disturbs least."""
    repeats: list[Number] = []
    """The value in each process of `trtlab run --repeat`."""
    fast: Number | None = None
    """A time that enough calls reached for it not to be luck: a tenth of them, or ten if that is fewer."""

    @model_validator(mode="after")
    def _spread_is_whole(self) -> Self:
        if len({part is None for part in (self.fastest, self.fast, self.low, self.high)}) > 1:
            raise ValueError("a part of its spread is missing")
        return self

    @property
    def is_timing(self) -> bool:
        """A duration or a rate: it depends on the hardware, and on what else that is doing."""
        return is_of_time(self.unit)

    def show(self, number: float, digits: int = 4) -> str:
        is_large = 10**digits - 0.5 <= abs(number) < 1e12
        figure = f"{number:,.0f}" if is_large else f"{number:{',' if digits > 4 else ''}.{digits}g}"
        return f"{figure}{'' if self.unit in ('', '%', '×') else ' '}{self.unit}"


class Measured(Event):
    kind: Literal["measurement"] = "measurement"
    measurement: Measurement


def record(
    name: str,
    value: "SupportsFloat | Timing",
    unit: str,
    *,
    better: Literal["lower", "higher"],
    tolerance: float | str | None = None,
) -> None:
    """Keep a measurement for `trtlab compare` and the progress page. It shows nothing.

    `tolerance` is how much worse the value may get: an amount in `unit`, or a share of the baseline
    such as "25%". The default is 15% for durations and rates, and 1% for anything else.
    """
    numbers = _summary(name, value, unit, better) if _is_timing(value) else {"value": _plain(value)}
    facts = {"name": name, "unit": unit, "better": better, "tolerance": _plain(tolerance), **numbers}
    try:
        measurement = Measurement.model_validate(facts)
    except ValidationError as error:
        fault = error.errors()[0]
        expected = _EXPECTED.get(str(fault["loc"][0]), "a value is a finite number or a Timing")
        raise InputError(f"{name}: {expected}, not {fault['input']!r}.") from None
    write_event(Measured, measurement=measurement)


def _summary(name: str, timing: "Timing", unit: str, better: str) -> dict[str, float]:
    scale = milliseconds_in(unit) if isinstance(unit, str) else None
    if scale is None or better != "lower":
        raise InputError(f'{name}: record a Timing in ms, µs or s, with better="lower".')
    percents = {"fastest": 0, "fast": min(10, 100 * _ENOUGH_CALLS / len(timing.samples_ms))}
    percents |= {"low": 10, "value": 50, "high": 90}
    if (named := _PERCENTILE.search(unit)) and float(named[1]) != 50:
        percents = {"value": float(named[1])}  # The fastest calls say nothing of the slow end.
    return {key: timing.percentile_ms(percent) / scale for key, percent in percents.items()}


def _is_timing(value: object) -> "TypeGuard[Timing]":
    return hasattr(value, "percentile_ms")  # Importing Timing would load PyTorch.


def _plain(value: Any) -> Any:
    """The number in a NumPy scalar or a tensor of one element. Anything else is left to be refused."""
    try:
        return float(value.item() if hasattr(value, "item") else value + 0)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return value
