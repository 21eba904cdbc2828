"""The rows of the result tables."""

from typing import ClassVar

from pydantic import BaseModel, ConfigDict


class TableRow(BaseModel):
    """One row of ``tables/<table>.tsv``. Fields that hold lists appear in ``results.json`` alone."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
    table: ClassVar[str]
