"""Options that settle how an ambiguous file is read."""

from dataclasses import dataclass

from bhsplines.errors import InputError


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table. Whatever is left as None is taken from the file.

    Parameters
    ----------
    sep
        The character between fields. A space stands for any run of blanks, and ``"tab"`` for a tab.
    decimal
        The decimal mark, ``"."`` or ``","``.
    thousands
        The mark between thousands: ``","``, ``"."``, a space or an apostrophe.
    encoding
        The name of a text encoding, such as ``"cp1250"``.
    sheet
        The name of a worksheet, or its position from 0.
    dayfirst
        Whether 01/02/2024 is the first of February.
    na_values
        Spellings of a missing value, which replace the usual ones. An empty cell is always missing.
    row_names
        Whether each row of a text file starts with a name that the header has no field for, as R's
        ``write.table`` writes it.

    Examples
    --------
    >>> ReadOptions(decimal=",", dayfirst=True).decimal
    ','
    """

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    dayfirst: bool | None = None
    na_values: tuple[str, ...] | None = None
    row_names: bool | None = None

    def __post_init__(self) -> None:
        if self.sep in ("tab", "\\t"):
            object.__setattr__(self, "sep", "\t")
        if self.na_values is not None:
            values = self.na_values if isinstance(self.na_values, list | tuple | set) else [self.na_values]
            object.__setattr__(self, "na_values", tuple(str(value).strip() for value in values))
        sep = self.sep
        rules = {
            "sep": (
                isinstance(sep, str) and len(sep) == 1 and sep.isascii() and sep not in '"\r\n\0',
                "one ASCII character",
            ),
            "decimal": (self.decimal in (".", ","), "'.' or ','"),
            "thousands": (
                self.thousands in (",", ".", " ", "'") and self.thousands != self.decimal,
                "a comma, point, space or apostrophe, and not the decimal mark",
            ),
            "encoding": (isinstance(self.encoding, str), "the name of an encoding"),
            "sheet": (isinstance(self.sheet, str | int), "a name or a position"),
            "dayfirst": (isinstance(self.dayfirst, bool), "True or False"),
            "row_names": (isinstance(self.row_names, bool), "True or False"),
        }
        for name, (valid, expected) in rules.items():
            if getattr(self, name) is not None and not valid:
                raise InputError(f"The read option {name} must be {expected}, not {getattr(self, name)!r}.")

    @property
    def decimal_mark(self) -> str | None:
        """The decimal mark that `decimal` states or `thousands` implies."""
        return self.decimal or {",": ".", ".": ","}.get(self.thousands or "")
