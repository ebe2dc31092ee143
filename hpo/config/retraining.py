"""Describes a request to train a study's winner again."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, StrictBool

from trials.common.contract import MAX_EPOCHS
from trials.common.fields import Name, Section, Whole

_AMOUNT = re.compile(r"(\d{1,13}(?:\.\d{1,9})?(?:e\+?\d{1,2})?) ?([x×km]?)")
_FACTORS = {"": 1, "k": 1e3, "m": 1e6}


def _steps(written: Any) -> int | str:
    """Returns a whole number, or a multiple in the form `2.5x`."""
    found = _AMOUNT.fullmatch(re.sub("[,_]", "", str(written)).strip().lower())
    if found and (amount := float(found[1])) > 0:
        if found[2] not in _FACTORS:
            return f"{amount}x"
        if (count := round(amount * _FACTORS[found[2]], 6)).is_integer():
            return int(count)
    raise ValueError("Write a whole number of steps, or a multiple of the study's, as in 10x")


class RetrainSpec(Section):
    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "long", "steps": "10x"}]})

    name: Name = Field(description="That of the new study.")
    steps: Annotated[int | str, BeforeValidator(_steps)] = Field(
        "1x", description="A number, or a multiple of the study's."
    )
    seeds: Whole = Field(10, ge=1, le=100)
    epochs: Whole | None = Field(None, ge=1, le=MAX_EPOCHS, description="By default the study's.")
    defaults: StrictBool = Field(False, description="Also train the defaults, on the same seeds.")
    accept_changes: StrictBool = Field(False, description="Go on although the trainer changed.")

    def steps_from(self, usual: int) -> int:
        return self.steps if isinstance(self.steps, int) else round(usual * float(self.steps[:-1]))
