"""Splits a request with a long list of inputs into subrequests of one job each. No I/O."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from api.prefix_runs import Keyed, RunCutter
from shared import Json
from shared.endpoints import ADAPTERS
from shared.endpoints.adapter import MAX_SUBREQUEST_SEQUENCES, count_inputs
from stoker.wire.endpoint import Endpoint


@dataclass(frozen=True, slots=True)
class Subrequest:
    body: Json
    # The index of each result in the whole response. Empty if the request is not split.
    indexes: Sequence[int] = ()
    run: str | None = None  # shared by the subrequests that should go to one worker

    def renumbered(self, result: Json) -> Json:
        """One of the subrequest's results, with the index that it has in the whole response."""
        return result | {"index": self.indexes[result["index"]]} if self.indexes else result


class FanOut:
    """The subrequests of a request. A request without a long list has one: itself."""

    def __init__(self, endpoint: Endpoint, body: Json) -> None:
        self.adapter = ADAPTERS[endpoint]
        self.body = body
        self.sequences = self.adapter.count_sequences(body)
        choices = self.adapter.choices_per_input(body)
        self._choices = choices if isinstance(choices, int) else 0
        self._lists = self._lists_to_split()
        self.is_split = bool(self._lists)
        self._inputs = max(map(len, self._lists.values()), default=0)
        # The positions of the inputs that share a prefix with others, and of the remaining inputs.
        self._runs: Sequence[Sequence[int]] = ()
        self._ungrouped: Sequence[int] = range(self._inputs)

    @property
    def repeated_bytes(self) -> int:
        """The size of the fields that every subrequest holds a copy of."""
        return len(to_json(self.body | dict.fromkeys(self._lists))) if self._lists else 0

    def group_by_prefix(self) -> None:
        """Group the inputs by their common prefixes. A very long list takes a second."""
        if not self.adapter.prompt_parts(self.body):
            return
        keyed = []
        for position in range(self._inputs):
            prompt = self.adapter.prompt(self._inputs_at([position]), model="")
            keyed.append(Keyed(prompt.sort_key(), len(prompt.text), position))
        cutter = RunCutter()
        runs = sorted(cutter.cut(sorted(keyed)), key=min)
        if cutter.is_worthwhile:
            self._runs = [run for run in runs if len(run) > 1]
            self._ungrouped = [run[0] for run in runs if len(run) == 1]

    def __iter__(self) -> Iterator[Subrequest]:
        if not self._lists:
            yield Subrequest(self.body)
            return
        for run in self._runs:
            yield from self._subrequests_of(run, secrets.token_hex(6))
        yield from self._subrequests_of(self._ungrouped, None)

    def _subrequests_of(self, positions: Sequence[int], run_id: str | None) -> Iterator[Subrequest]:
        size = max(1, self.adapter.sequences_per_subrequest(self.body) // self._choices)
        for start in range(0, len(positions), size):
            own, choices = positions[start : start + size], range(self._choices)
            indexes = [each * self._choices + choice for each in own for choice in choices]
            yield Subrequest(self.body | self._inputs_at(own), indexes, run_id)

    def _inputs_at(self, positions: Sequence[int]) -> Json:
        return {field: [whole[each] for each in positions] for field, whole in self._lists.items()}

    def _lists_to_split(self) -> dict[str, list[Any]]:
        """An unusual request is not split, so that vLLM judges it as it was sent."""
        lists = {
            field: self.body[field]
            for field in self.adapter.list_fields
            if count_inputs(self.body.get(field)) > 1
        }
        lengths = set(map(len, lists.values()))
        is_usual = len(lengths) == 1 and all(map(_is_of_one_kind, lists.values()))
        if not is_usual or self.body.get("prompt_embeds"):
            return {}
        return lists if lengths.pop() * self._choices > MAX_SUBREQUEST_SEQUENCES else {}


def _is_of_one_kind(items: list[Any]) -> bool:
    kinds = set(map(type, items))
    return kinds <= {str, dict} or kinds == {list}
