"""Defines the document that sets studies side by side."""

from typing import Any

from pydantic import BaseModel, Field

from hpo.domain.documents import StudyDocument

MOST_COMPARED = 20


class Comparison(BaseModel):
    studies: list[StudyDocument]
    differences: dict[str, list[Any]] = Field(
        description="Each setting that differs, with its value in each study; null where not set."
    )
    params: dict[str, list[Any]] = Field(description="The same for the winners' parameters.")
    warnings: list[str] = Field(description="Why their scores may not compare.")
