"""/v1/completions."""

from collections.abc import Iterable
from typing import ClassVar

from shared import Json
from shared.endpoints.adapter import MAX_SUBREQUEST_SEQUENCES
from shared.endpoints.choices import PROBE_TOKENS, ChoicesAdapter
from shared.errors import invalid_field
from stoker.wire.requests import is_image

# vLLM's default for a completion. A chat's default is whatever the context has left.
DEFAULT_MAX_TOKENS = 16
# A subrequest has one prompt, or as many as generate this many tokens. Small subrequests spread
# evenly over the fleet and leave room for interactive jobs. Larger ones are faster only if each
# answer is very short.
TOKENS_PER_SUBREQUEST = 64


class CompletionsAdapter(ChoicesAdapter):
    example: ClassVar = {"prompt": ["Roses are", "Violets are"], "max_tokens": 10}
    probe: ClassVar = {"prompt": "Hi", "max_tokens": PROBE_TOKENS}
    list_fields = ("prompt",)

    def check_request(self, body: Json, field_prefix: str) -> None:
        prompts = body.get("prompt")
        for prompt in prompts if isinstance(prompts, list) else [prompts]:
            first = prompt[0] if isinstance(prompt, list) and prompt else prompt
            if isinstance(first, dict):
                raise invalid_field(
                    f"{field_prefix}prompt",
                    "holds chat messages or their parts, but takes only text. "
                    f"Send them as `{field_prefix}messages`, one chat to a job.",
                )
            if isinstance(first, str) and is_image(first):
                raise invalid_field(
                    f"{field_prefix}prompt",
                    "holds a base64 image, which the model would read as text. Send it in "
                    f"`{field_prefix}messages`, as "
                    '{"type": "image_url", "image_url": {"url": ...}}.',
                )

    def max_output_tokens(self, body: Json) -> int | None:
        limit: int | None = body.get("max_tokens", DEFAULT_MAX_TOKENS)
        return limit

    def prompt_parts(self, body: Json) -> Iterable[object]:
        """Of a list of prompts, only the first."""
        match prompt := body.get("prompt"):
            case [str() | list() as first, *_]:
                return [first]
        return [prompt]

    def is_resumable(self, body: Json) -> bool:
        # A null `max_tokens` means the default to some versions of vLLM, and no limit to others.
        has_limit = self.max_output_tokens(body) is not None
        return has_limit and isinstance(body.get("prompt"), str) and super().is_resumable(body)

    def sequences_per_subrequest(self, body: Json) -> int:
        tokens = self.max_output_tokens(body)
        sequences = TOKENS_PER_SUBREQUEST // max(1, tokens) if isinstance(tokens, int) else 1
        return min(sequences, MAX_SUBREQUEST_SEQUENCES)

    def is_valid_result(self, result: Json) -> bool:
        return isinstance(result.get("text"), str)

    def is_valid_chunk_choice(self, choice: Json) -> bool:
        text = choice.get("text")
        return bool(choice.get("finish_reason")) if text is None else isinstance(text, str)
