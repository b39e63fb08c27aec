"""Shows the first requests of a run, and estimates its size and time without sending any."""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta

from stoker.messages import count_of, note, option
from stoker.safe_text import printable
from stoker.tables.cells import Row, as_json
from stoker.tables.input.source import Source
from stoker.tables.model_catalog import ModelCatalog
from stoker.tables.plan import Planner, SentRequest
from stoker.tables.requests.request_key import NO_LIMIT
from stoker.tables.reruns.row_result import RowResult
from stoker.tables.summary import MAX_ROWS_SHOWN, list_rows
from stoker.wire import Json
from stoker.wire.requests import CHARACTERS_PER_TOKEN, TOKENS_PER_MEDIA_PART
from stoker.wire.surrogates import model_input

REQUESTS_SHOWN = 3

_MEDIA_TYPES = ("image", "image_url", "input_image", "input_audio", "audio_url", "video_url")
# These constrain the answer, and are not part of the prompt.
_NOT_IN_PROMPT = ("response_format", "structured_outputs", "output_config", "chat_template")


class DryRun:
    def __init__(self, source: Source, models: ModelCatalog | None) -> None:
        """`models` is None if the API cannot be reached."""
        self._source = source
        self._models = models
        self._rows = self._failed = self._input_tokens = self._too_long = 0
        self._too_long_rows: list[int] = []
        self._max_output_tokens: int | None = 0  # None if any request has no limit
        self._requests = Counter[str | None]()  # by model

    def tally(self, plan: Iterable[tuple[Row, SentRequest | RowResult, Json | None]]) -> None:
        """Count the planned rows for `report`, and print the first requests and errors."""
        for row, planned, line in plan:
            self._rows += 1
            if isinstance(planned, RowResult) and planned.cells["error"]:
                self._failed += 1
                if self._failed <= REQUESTS_SHOWN:
                    note(planned.cells["error"])
            elif isinstance(planned, SentRequest) and line:
                if self._requests.total() < REQUESTS_SHOWN:
                    _print_request(line)
                self._add(row, planned, line)

    def report(self, planner: Planner) -> str:
        counts = {
            "to run": self._requests.total(),
            "with an answer that is kept": planner.kept,
            "repeating another row's request": planner.repeated,
            "that cannot be run": self._failed,
        }
        parts = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        lines = [f"{count_of(self._rows, 'row')}: {parts}."]
        if self._requests:
            limit = self._max_output_tokens
            out = f", and at most {limit:,} output tokens" if limit else ""
            lines.append(f"About {self._input_tokens:,} input tokens, judging by length{out}.")
            lines += self._length_and_time_estimates()
        return "\n".join([*lines, "Nothing was sent."])

    def _add(self, row: Row, sent: SentRequest, line: Json) -> None:
        fields = model_input(line["body"])
        tokens = round(
            sum(_tokens_in(fields[name]) for name in fields if name not in _NOT_IN_PROMPT)
        )
        model, limit = sent.request.model, sent.request.max_tokens
        self._requests[model] += 1
        self._input_tokens += tokens
        if limit == NO_LIMIT:
            self._max_output_tokens, limit = None, 0
        elif self._max_output_tokens is not None:
            choices = line["body"].get("n")
            self._max_output_tokens += limit * (choices if isinstance(choices, int) else 1)
        context = self._models and self._models.context_length(model)
        if context and tokens + limit > context:
            self._too_long += 1
            if self._too_long <= MAX_ROWS_SHOWN:
                self._too_long_rows.append(row.number)

    def _length_and_time_estimates(self) -> list[str]:
        if not (models := self._models):
            return [
                "The API does not answer, so lengths are not checked and time is not estimated."
            ]
        lines = []
        lengths = [models.context_length(model) for model in self._requests]
        if self._too_long:
            where = list_rows(self._source.row_noun, self._too_long_rows, self._too_long)
            context = f" of {lengths[0]:,} tokens" if len(lengths) == 1 else ""
            lines.append(
                f"{count_of(self._too_long, 'row')} may be too long for the model's context"
                f"{context}, which must also hold {option('max_tokens')} ({where})."
            )
        if not all(lengths):
            known = ", ".join(models.paths) or "none yet"
            lines.append(f"The model is not known, so lengths are not checked. Known: {known}.")
        speeds = [
            (count, models.max_jobs_per_second(name)) for name, count in self._requests.items()
        ]
        if not all(speed for _, speed in speeds):
            return [*lines, "There is no time estimate yet: the workers have not run at full load."]
        seconds = max(count / speed for count, speed in speeds if speed)
        return [
            *lines,
            f"About {timedelta(seconds=round(seconds))} at the workers' measured speed, if these "
            "rows are like their recent jobs and nothing else runs.",
        ]


def _tokens_in(value: object) -> float:
    """Estimate by bytes, since a script such as Chinese has far more tokens for each character."""
    if isinstance(value, str):
        return len(value.encode()) / CHARACTERS_PER_TOKEN
    if isinstance(value, dict):
        if value.get("type") in _MEDIA_TYPES:
            return TOKENS_PER_MEDIA_PART
        return len(value) + sum(map(_tokens_in, value.values()))
    return sum(map(_tokens_in, value)) if isinstance(value, list) else 1


def _print_request(line: Json) -> None:
    """Print a request, with any base64 image shortened."""
    is_unicode = (sys.stdout.encoding or "").lower() == "utf-8"
    text = json.dumps(json.loads(as_json(line)), ensure_ascii=not is_unicode)
    print(printable(re.sub(r"(;base64,[\w+/]{20})[\w+/=]+", r"\1...", text)), flush=True)
