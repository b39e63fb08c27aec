"""What Stoker needs to know about one of vLLM's routes. No I/O.

The defaults describe a route that answers a list of inputs with a list of results, unstreamed.
Stoker checks only what it relies on, and leaves the rest of a request to vLLM.
"""

from collections.abc import Iterable
from typing import Any, ClassVar, TypeGuard

from shared import Json
from shared.prefixes import Prompt, estimate_tokens

# The most sequences in one job.
MAX_SEQUENCES = 256
# A proxied list of more sequences is split into subrequests of at most this many.
MAX_SUBREQUEST_SEQUENCES = 32
# Only this many characters of a `cache_salt` are hashed.
MAX_HASHED_SALT = 1_024
# The fields that limit the tokens of an answer. vLLM prefers the first.
LIMIT_FIELDS = ("max_completion_tokens", "max_tokens")

# The causes of a bad response. They go to the log and to the job's error.
ABORTED = "The engine aborted the request."
UNFINISHED = "The engine ended its answer before it was finished."
MALFORMED = "The engine's answer is not in this route's format."


class Adapter:
    other_paths: tuple[str, ...] = ()  # at which vLLM also serves the route
    example: ClassVar[Json]  # a request, for the OpenAPI page
    probe: ClassVar[Json]  # the smallest request that shows whether the engine works

    # The fields of a request that may hold a list, with one sequence for each item.
    list_fields: tuple[str, ...] = ()
    max_line_sequences = MAX_SEQUENCES  # in one line of a batch
    can_stream = False
    # False if vLLM answers without the model. A proxied request then bypasses the queue.
    needs_slot = True
    # If set, vLLM takes a multipart form with a file in this field. A job holds the file as base64.
    file_field: str | None = None
    takes_cache_salt = True
    has_anthropic_errors = False  # Otherwise the route's errors have OpenAI's shape.

    results_field = "data"  # the field of a response that lists the results
    has_results_of_one_size = False

    # Requests. `field_prefix` goes before a field's name in an error. For a job it is "input.".

    def check_request(self, body: Json, field_prefix: str) -> None:
        """Raise a 400 for a mistake that vLLM would run as nonsense, or explain badly."""

    def check_early(self, body: Json, field_prefix: str) -> None:
        """Raise a 400 for a mistake that vLLM would report only after the job's wait in the queue.

        A proxied request skips this check, and gets vLLM's own error.
        """

    def plugin_input(self, body: Json) -> object:
        """The part of a request that vLLM hands to a plugin, which may fetch any URL in it."""
        return None

    def estimate_prompt_tokens(self, body: Json) -> int:
        return round(estimate_tokens(body))

    def choices_per_input(self, body: Json) -> object:
        """How many results the request asks for from each input. It may be any JSON value."""
        return 1

    def count_sequences(self, body: Json) -> int:
        inputs = max((count_inputs(body.get(field)) for field in self.list_fields), default=1)
        choices = self.choices_per_input(body)
        return inputs * (min(choices, 2**63) if isinstance(choices, int) and choices > 1 else 1)

    def max_output_tokens(self, body: Json) -> int | None:
        """The most tokens that the request asks for, or None if it leaves that to the engine."""
        return next((body[field] for field in LIMIT_FIELDS if body.get(field) is not None), None)

    def prompt_parts(self, body: Json) -> Iterable[object]:
        """The messages or texts that the model reads, in order. Empty if none would be cached."""
        return ()

    def prompt(self, body: Json, model: str) -> Prompt:
        salt = body.get("cache_salt")
        namespace = f"{model} {salt[:MAX_HASHED_SALT] if isinstance(salt, str) else ''}"
        return Prompt.of(self.prompt_parts(body), namespace)

    def is_resumable(self, body: Json) -> bool:
        """Whether a streamed answer can continue from its text if the stream is cut off."""
        return False

    # Splitting a long list into subrequests, and joining the subrequests' responses.

    def sequences_per_subrequest(self, body: Json) -> int:
        return MAX_SUBREQUEST_SEQUENCES

    def sort_key(self, result: Json) -> float:
        """Results are listed by this number, and then by their index."""
        return 0

    def max_results(self, body: Json) -> int | None:
        return None

    # Responses.

    def check_response(self, body: Json, response: Json) -> str | None:
        """Why a whole response with status 200 is not a valid answer, or None if it is one."""
        results = response.get(self.results_field)
        if not is_list_of_objects(results):
            return MALFORMED
        if cause := self.check_finished(results):
            return cause
        if not all(has_index(each) and self.is_valid_result(each) for each in results):
            return MALFORMED
        found = len({each.get("index", position) for position, each in enumerate(results)})
        if found < (expected := self.min_results(body)):
            return f"The engine's answer has {found} of {expected} results."
        return None

    def check_finished(self, results: list[Json]) -> str | None:
        """Why the results are incomplete, or None if the engine has finished them all."""
        return None

    def may_hide_abort(self, response: Json) -> bool:
        """Whether vLLM could give this valid response after an abort. Only its metrics can tell."""
        return False

    def is_valid_result(self, result: Json) -> bool:
        raise NotImplementedError

    def min_results(self, body: Json) -> int:
        """How many results the response must have, as far as the request makes that certain."""
        return max((count_plain_inputs(body.get(field)) for field in self.list_fields), default=1)

    # Streams of chunks that have `choices`. For streams of named events, see event_stream.py.

    def with_stream_usage(self, body: Json, *, in_every_chunk: bool) -> Json:
        """The streamed request, changed so that vLLM reports its usage."""
        return body

    def asks_for_stream_usage(self, body: Json) -> bool:
        return False

    def is_valid_chunk_choice(self, choice: Json) -> bool:
        raise NotImplementedError

    def as_unstreamed(self, merged_chunks: Json) -> Json:
        """Turn a stream's merged chunks into the response that an unstreamed request gets."""
        return merged_chunks


def count_inputs(value: object) -> int:
    """The inputs in a field of `list_fields`. A list of token ids or of chat messages is one."""
    match value:
        case [int() | {"role": str()}, *_]:
            return 1
        case [_, *_]:
            return len(value)
    return 1


def count_plain_inputs(value: object) -> int:
    """Like `count_inputs`, but a list of objects counts as one: vLLM may read it as one input."""
    match value:
        case [str() | [int(), *_], *_]:
            return len(value)
    return 1


def is_list_of_objects(value: Any) -> TypeGuard[list[Json]]:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def has_index(result: Json) -> bool:
    return isinstance(result.get("index", 0), int)
