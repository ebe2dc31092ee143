"""Describes the `task` of a study file on a market, key by key."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from trials.common.errors import InputError, shown
from trials.common.fields import Name, Number, OneOrMany, Section, Text, Whole, one_of
from trials.common.files import symbol_of
from trials.common.task import TaskSpec, Upload
from trials.market.data.segments import DEFAULT_SPLIT, Split
from trials.market.env.dimensions import RISK_CHARGE
from trials.market.io.hints import Hints, parsed_symbols

_MOST_INSTRUMENTS = 5_000
_UNITS = {
    spelling: unit
    for unit, spellings in {
        "years": "y yr yrs year years",
        "months": "m mo mos month months",
        "weeks": "w wk week weeks",
        "days": "d day days",
        "hours": "h hr hrs hour hours",
    }.items()
    for spelling in spellings.split()
}


def period(text: str) -> tuple[int, str]:
    """Returns the count and the unit of a period such as `5y`."""
    match = re.fullmatch(r"([1-9]\d{0,3})\s*([a-z]+)", text.strip().lower())
    if not match or match[2] not in _UNITS:
        raise ValueError("Write a whole number of y, mo, w, d or h, such as 5y or 6mo")
    return int(match[1]), _UNITS[match[2]]


def _checked_period(text: str) -> str:
    period(text)
    return text


def _by_symbol(most: float) -> Any:
    cost = Annotated[Number, Field(ge=0, le=most, allow_inf_nan=False)]
    return one_of(mapping=dict[Text, cost], otherwise=cost)


def _one_or_several(item: Any) -> Any:
    several = Annotated[tuple[item, ...], Field(min_length=1, max_length=_MOST_INSTRUMENTS)]
    return one_of(listed=several, otherwise=item)


class JoinedFeature(Section, Hints):
    """Takes a feature from a file of its own."""

    file: Text | None = None
    dataset: Name | None = None
    column: Text | None = None
    name: Text | None = None
    lag: Whole | None = Field(None, ge=0, le=100_000)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.file is None) == (self.dataset is None):
            raise ValueError("Give it a file or a dataset, as in {file: vix.csv, column: Close}")
        return self

    @property
    def title(self) -> str:
        stem = symbol_of(self.file or self.dataset or "")
        return self.name or "_".join(filter(None, [stem, self.column]))


_Feature = Annotated[Text | JoinedFeature, one_of(mapping=JoinedFeature, otherwise=Text)]
_Named = Annotated[dict[Text, Name], Field(min_length=1, max_length=_MOST_INSTRUMENTS)]
_Datasets = Annotated[
    str | tuple[str, ...] | dict[str, str],
    one_of(mapping=_Named, otherwise=Annotated[Any, _one_or_several(Name)]),
]
_Bps = Annotated[float | dict[str, float], _by_symbol(1_000)]


def hints_of(spec: Hints) -> Hints:
    return Hints(**spec.model_dump(include=set(Hints.model_fields)))


class MarketSpec(TaskSpec, Hints):
    """Trades one instrument or a basket of them, given as files of bars or as datasets' names."""

    kind: Literal["market"] = "market"
    data: Annotated[str | tuple[str, ...], _one_or_several(Text)] | None = Field(
        None, description="A file of bars. Several, or a glob, make a basket."
    )
    dataset: _Datasets | None = Field(
        None, description="In place of `data`, an uploaded or a built-in dataset, or several."
    )
    symbols: (
        Annotated[str | tuple[str, ...], _one_or_several(Text), BeforeValidator(parsed_symbols)]
        | None
    ) = Field(None, description="`all`, or the instruments of a basket.")
    features: Annotated[tuple[_Feature, ...], Field(max_length=500), OneOrMany] = Field(
        (), description="Further columns for the agent, or columns of other files."
    )
    fee_bps: _Bps = Field(0.5, description="The fee in basis points, or one for each symbol.")
    spread_bps: _Bps = Field(1.0, description="The spread in basis points, or one for each symbol.")
    split: Split = Field(
        DEFAULT_SPLIT,
        description="The shares of training, validation and test, or their first dates.",
    )
    refit: Annotated[Text, AfterValidator(_checked_period)] | None = Field(
        None, description="How often the test trains the winner afresh, as in `5y`."
    )
    adjusted: bool = Field(
        False, description="Whether to rescale the prices by the adjusted close."
    )
    tick_size: Annotated[float | dict[str, float], _by_symbol(1e12)] | None = Field(
        None, description="By default it follows the bars. 0 means none."
    )
    bars_per_year: Number | None = Field(
        None, gt=0, le=1e12, description="By default it is counted from the times."
    )
    min_trades: Whole = Field(
        10, ge=0, description="With fewer trades on validation, a policy is `inactive`."
    )
    risk_charge: Number = Field(
        RISK_CHARGE,
        ge=0,
        le=1_000,
        description="The training reward's penalty on variance. 0 turns it off.",
    )
    long_only: bool = Field(False, description="Whether to leave out the actions that go short.")
    leverage: Number | None = Field(
        None, gt=0, le=1_000, description="The largest position, as a multiple of equity."
    )
    volatility_target: Number | None = Field(
        None, gt=0, le=5, description="The yearly volatility that positions are sized for."
    )
    no_trade_band: Number | None = Field(
        None,
        ge=0,
        lt=1,
        description="Smaller changes, as shares of a full position, are not traded.",
    )
    funding_bps: Number = Field(0.0, ge=0, le=10_000, description="A year's cost of borrowed cash.")
    borrow_bps: Number = Field(
        0.0, ge=0, le=10_000, description="A year's cost of a short position."
    )

    @property
    def joined(self) -> list[JoinedFeature]:
        return [each for each in self.features if isinstance(each, JoinedFeature)]

    @property
    def own_features(self) -> list[str]:
        return [each for each in self.features if isinstance(each, str)]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.data is None) == (self.dataset is None):
            raise InputError(
                "task needs exactly one of task.data (a file of bars) and task.dataset (a name, "
                "such as nasdaq)."
            )
        if self.symbol and self.symbols:
            raise InputError(
                f"task.symbol is {shown(self.symbol)}, which chooses one instrument, and "
                "task.symbols chooses a basket. Remove one of them."
            )
        names = [*dict.fromkeys(self.own_features), *(each.title for each in self.joined)]
        if twice := [name for at, name in enumerate(names) if name in names[:at]]:
            raise InputError(f"task.features names {shown(twice[0])} twice. Give one another name.")
        return self

    def uploaded(self, written: dict[str, Any], upload: Upload) -> dict[str, Any]:
        written = dict(written)
        patterns = [self.data] if isinstance(self.data, str) else self.data or ()
        hints = hints_of(self).model_dump() | {"symbols": self.symbols and "all"}
        if names := upload(patterns, hints):
            single = isinstance(self.data, str) and list(names) == [symbol_of(self.data)]
            written["dataset"] = names.popitem()[1] if single else names
            del written["data"]
        if self.joined:
            written["features"] = [_uploaded_feature(each, upload) for each in self.features]
        return written


def _uploaded_feature(feature: str | JoinedFeature, upload: Upload) -> str | dict[str, Any]:
    if isinstance(feature, str):
        return feature
    written = feature.model_dump(mode="json", exclude_defaults=True)
    hints = hints_of(feature).model_dump() | {"feature": feature.column or ""}
    if not (names := upload([feature.file] if feature.file else [], hints)):
        return written
    del written["file"]
    return written | {"dataset": names.popitem()[1], "name": feature.title}
