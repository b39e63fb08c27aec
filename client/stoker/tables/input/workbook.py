"""An Excel workbook as input. One sheet is read, and its header may be below a title."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import date, datetime, time
from itertools import islice
from pathlib import Path

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from stoker.errors import ClientError
from stoker.messages import note, option
from stoker.tables import long_cells
from stoker.tables.cells import (
    PROMPT,
    Row,
    as_text,
    format_columns,
    is_empty,
    matching_columns,
    simplified,
)
from stoker.tables.input.header import (
    MAX_HEADER_ROW,
    choose_header,
    column_names,
    is_header,
    named_cells,
    numbered_columns,
)
from stoker.tables.input.source import Source, sha256_of
from stoker.tables.requests.column_suggestions import suggest_column


class Workbook(Source):
    is_for_excel = True

    def __init__(self, path: Path, sheet: str | None = None, *, has_header: bool = True) -> None:
        self._path = path
        self._sheet_name = sheet
        self.name, self.folder, self.has_header = path.name, path.parent, has_header

    def sha256(self) -> str:
        return sha256_of(self._path)

    def rows(self, wanted: Collection[str]) -> Iterator[Row]:
        with self._open() as book:
            sheet, long_texts = self._choose_sheet(book, wanted), _long_texts(book)
        if self.has_header:
            header_row = _find_header(sheet, wanted) or _widest_row(sheet)
            header = dict(_first_rows(sheet)).get(header_row, [])
            names = column_names(map(as_text, header))
        else:
            header_row, names = 0, numbered_columns(sheet.width)
        # A time of midnight is read as a date, which would give its column two types.
        has_times = {
            column
            for _, cells in _numbered_rows(sheet)
            for column, cell in enumerate(cells)
            if isinstance(cell, datetime)
        }
        for number, cells in _with_merged_cells(sheet, header_row):
            if not all(map(is_empty, cells)):
                for column, cell in enumerate(cells):
                    if type(cell) is date and column in has_times:
                        cells[column] = datetime.combine(cell, time())
                    elif long_texts and isinstance(cell, str):
                        cells[column] = long_cells.restore(cell, long_texts)
                yield Row(number, named_cells(names, cells))

    @contextmanager
    def _open(self) -> Iterator[CalamineWorkbook]:
        try:
            with CalamineWorkbook.from_path(self._path) as book:
                yield book
        except PasswordError:
            raise ClientError(
                f"{self.name} is protected by a password. Save a copy without the password."
            ) from None
        except CalamineError as error:
            raise ClientError(
                f"Cannot read {self.name}: it is damaged, cut off or not a workbook. {error}"
            ) from error

    def _choose_sheet(self, book: CalamineWorkbook, wanted: Collection[str]) -> CalamineSheet:
        """The named sheet, or the only one with data, or the only one with the wanted columns."""
        if self._sheet_name:
            if len(found := matching_columns(self._sheet_name, book.sheet_names)) == 1:
                return book.get_sheet_by_name(found[0], load_merged_cells=True)
            raise ClientError(
                f"{self.name} has no sheet {self._sheet_name[:60]!r}. "
                f"Its sheets: {format_columns(book.sheet_names)}."
            )
        sheets = [
            sheet
            for each in book.sheets_metadata
            if each.typ == SheetTypeEnum.WorkSheet
            and each.visible == SheetVisibleEnum.Visible
            and each.name != long_cells.SHEET
            and (sheet := book.get_sheet_by_name(each.name, load_merged_cells=True)).height
        ]
        if not sheets:
            raise ClientError("The input has no rows.")
        if len(sheets) == 1:
            return sheets[0]
        fitting = [each for each in sheets if self.has_header and _find_header(each, wanted)]
        if len(fitting) == 1:
            note(f"Reading the sheet {fitting[0].name!r}, since no other has the columns in use.")
            return fitting[0]
        if self.has_header and not fitting:
            raise self._no_sheet_fits(sheets, wanted)
        raise ClientError(
            f"{self.name} has several sheets. Name one with {option('sheet')}: "
            f"{format_columns([each.name for each in fitting or sheets])}."
        )

    def _no_sheet_fits(self, sheets: list[CalamineSheet], wanted: Collection[str]) -> ClientError:
        headers = {
            sheet.name: _nonempty_texts(dict(_first_rows(sheet)).get(_widest_row(sheet), []))
            for sheet in sheets
        }
        # Without a template, `prompt` stands for all the columns that are read by default.
        for name in [PROMPT] if PROMPT in wanted else wanted:
            for sheet_name, columns in headers.items():
                if meant := suggest_column(name, columns):
                    return ClientError(
                        f"No sheet of {self.name} has a column `{name}`. "
                        f"Did you mean `{meant}`, in the sheet {sheet_name!r}?"
                    )
        listed = (f"{name} ({format_columns(columns)})" for name, columns in headers.items())
        return ClientError(
            f"No sheet of {self.name} has the columns in use. Name a column in "
            f"{option('template')}, or a sheet with {option('sheet')}: {', '.join(listed)}."
        )


def _numbered_rows(sheet: CalamineSheet) -> Iterator[tuple[int, list[object]]]:
    """Yield each row with the number that Excel shows. An error such as #N/A becomes text."""
    for number, cells in enumerate(sheet.iter_rows(preserve_errors=True, empty_as_none=True), 1):
        yield number, [_value_of(cell) for cell in cells[-sheet.width :]]


def _with_merged_cells(sheet: CalamineSheet, header_row: int) -> Iterator[tuple[int, list[object]]]:
    """Yield the rows below the header. A cell that is merged over several rows counts for each."""
    first_column = sheet.start[1] if sheet.start else 0
    columns_by_row = defaultdict[int, list[int]](list)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges:
        if top >= header_row and 0 <= column - first_column < sheet.width:
            for number in range(top + 2, min(bottom, sheet.total_height) + 2):
                columns_by_row[number].append(column - first_column)
    above: list[object] = []
    for number, cells in _numbered_rows(sheet):
        for column in columns_by_row.get(number, ()):
            cells[column] = above[column]
        if number > header_row:
            yield number, cells
        above = cells


def _value_of(cell: object) -> object:
    if isinstance(cell, CellError):
        return cell.value
    return simplified(cell) if isinstance(cell, float) else cell  # Excel has only floats.


def _first_rows(sheet: CalamineSheet) -> list[tuple[int, list[object]]]:
    first = sheet.start[0] if sheet.start else 0
    return list(islice(_numbered_rows(sheet), first, first + MAX_HEADER_ROW))


def _find_header(sheet: CalamineSheet, wanted: Collection[str]) -> int | None:
    above: list[str] = []
    found = []
    for number, cells in _first_rows(sheet):
        if is_header(texts := _nonempty_texts(cells), above, wanted):
            found.append((number, len(texts)))
        above = texts
    return choose_header(found)


def _widest_row(sheet: CalamineSheet) -> int:
    """The first of the rows with the most cells, for when no row names a wanted column."""
    widths = {number: len(_nonempty_texts(cells)) for number, cells in _first_rows(sheet)}
    return max(widths, key=widths.__getitem__, default=0)


def _nonempty_texts(cells: list[object]) -> list[str]:
    return [as_text(cell).strip() for cell in cells if not is_empty(cell)]


def _long_texts(book: CalamineWorkbook) -> list[str]:
    if long_cells.SHEET not in book.sheet_names:
        return []
    sheet = book.get_sheet_by_name(long_cells.SHEET, load_merged_cells=False)
    rows = sheet.to_python(skip_empty_area=False)
    return ["".join(map(as_text, parts)) for parts in rows]
