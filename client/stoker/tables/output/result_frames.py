"""Returns a table in memory with its result columns, as a new table of the same kind."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
from narwhals.dtypes import DType

from stoker.tables.column_types import INTEGER, TEXT, conform, typed_column
from stoker.tables.input.frames import Dicts, Frame
from stoker.tables.output.records import RecordLayout
from stoker.wire import Json

# Types that can hold a missing value. For text pandas picks its own, and the rest are objects.
_PANDAS_TYPES = {INTEGER: "Int64", nw.Float64(): "float64", nw.Boolean(): "boolean", TEXT: None}


def with_results(source: Frame | Dicts, layout: RecordLayout, results: Sequence[Json]) -> Any:
    """`results` has the result cells of the table's first rows."""
    results = list(map(layout.expand_response, results))
    names, kinds = layout.input_columns, layout.result_types
    if isinstance(source, Dicts):
        renamed = {old: new for old, new in names.items() if old != new}
        return [
            {renamed.get(name, name): value for name, value in item.items()}
            | {name: cells.get(name) for name in kinds}
            for item, cells in zip(source.dicts, results, strict=False)
        ]
    frame = source.frame.head(len(results))
    frame = frame.rename(
        {old: new for old, new in names.items() if old != new and old in frame.columns}
    )
    columns = {
        name: [_conformed_or_none(cells.get(name), kind) for cells in results]
        for name, kind in kinds.items()
    }
    if not frame.implementation.is_pandas_like():
        backend = frame.implementation
        added = [
            nw.new_series(name, *typed_column(values, kinds[name]), backend=backend)
            for name, values in columns.items()
        ]
        return frame.with_columns(added).to_native()
    # Narwhals would give pandas types that cannot hold the missing values of a failed row.
    native, pandas = frame.to_native().copy(), frame.implementation.to_native_namespace()
    for name, values in columns.items():
        series = pandas.Series(values, dtype=_PANDAS_TYPES.get(kinds[name], object))
        native[name] = series.set_axis(native.index)
    return native


def _conformed_or_none(value: object, kind: DType) -> object:
    """A cell that was edited in an earlier output may not fit its column, and is left out."""
    try:
        return conform(value, kind)
    except ValueError:
        return None
