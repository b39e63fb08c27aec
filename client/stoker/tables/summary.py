"""The summary at the end of a run: how many rows succeeded, and the failures grouped by cause."""

import re
from dataclasses import dataclass, field

from stoker.messages import count_of, option
from stoker.wire import Json

MAX_CAUSES_SHOWN = 10
MAX_ROWS_SHOWN = 5
# Bounds memory: an engine's errors can quote the rows, which makes every failure a new cause.
MAX_CAUSES = 1_000

# Starts the `error` of a row that was never sent. Rows kept from an earlier run are read back from
# the output, which holds nothing but that text.
_LINE_PREFIX = re.compile(r"\A(Line|Row) \d+( \(.*?\))?: ")
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
# Numbers and quoted values, which vary between errors of the same cause.
_VALUES = re.compile(rf"(?<![^\W\d])\d+(?:[.,]\d+)*|{_QUOTED}")
_QUOTED_NAME = re.compile(r"""(['"])[A-Za-z_][A-Za-z_.]*\1""")
# vLLM prints a pydantic error as a Python dict. Its `loc` and `msg` identify the cause.
_VALIDATION_ERROR = re.compile(rf"'loc': (\(.*?\)|{_QUOTED}), 'msg': ({_QUOTED})")


@dataclass
class _Cause:
    example: str
    rows: int = 0
    numbers: list[int] = field(default_factory=list)


class Summary:
    """The counts of a run's rows: all, and those that failed, were cut off or did not run."""

    def __init__(self, row_noun: str = "line", kept: int = 0, repeated: int = 0) -> None:
        self.rows = self.failed = self.cut_off = 0
        self.kept = kept  # answers from the earlier output
        self.repeated = repeated  # rows that share the answer to an identical request
        self._row_noun = row_noun
        self.cache_hit_rate: float | None = None
        self._causes: dict[str, _Cause] = {}

    def __repr__(self) -> str:
        counts = ("rows", "failed", "cut_off", "kept", "repeated")
        return f"Summary({', '.join(f'{name}={getattr(self, name)}' for name in counts)})"

    def add(self, number: int, record: Json) -> None:
        self.rows += 1
        self.cut_off += record["finish_reason"] == "length"
        if not record["error"]:
            return
        self.failed += 1
        message, key = _cause_of(str(record["error"]))
        if key in self._causes or len(self._causes) < MAX_CAUSES:
            cause = self._causes.setdefault(key, _Cause(message))
            cause.rows += 1
            if len(cause.numbers) < MAX_ROWS_SHOWN:
                cause.numbers.append(number)

    def format(self, output: object) -> str:
        succeeded = self.rows - self.failed
        place = f" They are in {output}." if output else ""
        lines = [f"{succeeded:,} of {self.rows:,} rows succeeded.{place}"]
        if self.kept:
            lines.append(f"Kept {count_of(self.kept, 'earlier answer')}.")
        if self.repeated:
            lines.append(f"{count_of(self.repeated, 'row')} repeated a request, which ran once.")
        if self.cache_hit_rate:
            lines.append(
                f"During the run, the main model's engines found {self.cache_hit_rate:.0%} of "
                "their prompt tokens in the prefix cache."
            )
        if self.cut_off:
            answers = "1 answer was" if self.cut_off == 1 else f"{self.cut_off:,} answers were"
            redo = f" and add {option('update', True)} to run just those again" if output else ""
            lines.append(f"{answers} cut off by length. Raise {option('max_tokens')}{redo}.")
        if self.failed:
            redo = f". Once the cause is fixed, {option('retry_failed', True)} runs just those rows"
            lines.append(f"{self.failed:,} failed{redo if output else ''}:")
        causes = sorted(self._causes.values(), key=lambda cause: -cause.rows)[:MAX_CAUSES_SHOWN]
        for cause in causes:
            where = list_rows(self._row_noun, cause.numbers, cause.rows)
            lines.append(f"{cause.rows:>8,}  {cause.example} ({where})")
        if others := self.failed - sum(cause.rows for cause in causes):
            lines.append(f"{others:>8,}  for other causes. See the column `error`.")
        return "\n".join(lines)


def list_rows(noun: str, first: list[int], count: int) -> str:
    """Say where `count` rows are, as in "lines 3, 6, ..."."""
    return f"{noun}{'s' * (count > 1)} {', '.join(map(str, first))}{', ...' * (count > len(first))}"


def _cause_of(error: str) -> tuple[str, str]:
    """Return the message to show, and the key that groups errors of the same cause."""
    message, is_input_error = _LINE_PREFIX.subn("", " ".join(error[:2_000].split()))
    if match := _VALIDATION_ERROR.search(message):
        field = ".".join(re.findall(r"[\w-]+", match[1])).removeprefix("body.")
        message = f"`{field}`: {match[2][1:-1]}"

    def without_value(match: re.Match[str]) -> str:
        """Drop a value, but keep a field name that the engine quotes: it tells causes apart."""
        return match[0] if not is_input_error and _QUOTED_NAME.fullmatch(match[0]) else ""

    return message[:300], _VALUES.sub(without_value, message)[:200]
