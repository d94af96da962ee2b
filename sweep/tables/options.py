"""The flags that say how a table is read."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from sweep.common.flags import READING, flag


class ReadOptions(BaseModel):
    """What a file leaves ambiguous. Every command that reads a table takes these."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True)
    keeps_every_row: ClassVar[bool] = False

    missing: Annotated[list[str], flag(READING, "VALUE")] = []
    """A value that marks an empty cell, such as -999. Repeatable."""
    sheet: Annotated[str | None, flag(READING, "NAME")] = None
    """The workbook's sheet, by name or by number from 1."""
    separator: Annotated[str | None, flag(READING, "CHAR")] = None
    """The character between cells, or `tab` or `space`."""
    decimal: Annotated[Literal[".", ","] | None, flag(READING, "MARK")] = None
    """The decimal mark: `.` or `,`."""
    header_row: Annotated[int | None, flag(READING, "N")] = Field(None, ge=0, le=50_000_000)
    """The line that holds the column names, from 1. Give 0 for a table with no header."""
    date_order: Annotated[Literal["dmy", "mdy"] | None, flag(READING, "ORDER")] = None
    """Whether 01/02/2024 has the day first (dmy) or the month (mdy)."""

    @field_validator("separator")
    @classmethod
    def _separator_is_one_character(cls, value: str | None) -> str | None:
        if value is None:
            return None
        value = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}.get(
            value.lower(), value
        )
        if len(value) != 1 or value in '"\r\n':
            raise ValueError("give one character, or `tab` or `space`")
        return value

    @field_validator("*", mode="before")
    @classmethod
    def _one_value_is_a_list_of_one(cls, value: Any, info: Any) -> Any:
        wants_list = isinstance(cls.model_fields[info.field_name].default, list)
        return [value] if wants_list and isinstance(value, str | int | float) else value


class RowsToPredict(ReadOptions):
    """Each row is owed an answer, even if its cells are all empty or it looks like a total."""

    keeps_every_row = True

    @classmethod
    def of(cls, given: ReadOptions, missing: list[str]) -> "RowsToPredict":
        """`missing` is the model's, without which a row of its markers could pass for a row of units."""
        return cls(**given.model_dump() | {"missing": [*given.missing, *missing]})
