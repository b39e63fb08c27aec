"""What the client and the server both need to know about a request's body."""

import re

from stoker.wire import Json

# A data URL, or the bare base64 of a PNG, JPEG, GIF or WebP file.
_IMAGE = re.compile(r"\s*(data:image/[\w.+-]+;base64,|(iVBORw0KGgo|/9j/|R0lGOD|UklGR)[\w+/]{40})")


def is_image(text: str) -> bool:
    return bool(_IMAGE.match(text))


# vLLM's offline API and OpenAI's client nest options under these. vLLM's server ignores both.
OPTION_GROUPS = ("sampling_params", "extra_body")


class OptionGroupError(ValueError):
    def __init__(self, message: str, group: str) -> None:
        super().__init__(message)
        self.group = group


def with_flat_options(body: Json) -> Json:
    """Move the options in `sampling_params` and `extra_body` to the top, where vLLM reads them."""
    if not any(group in body for group in OPTION_GROUPS):
        return body
    flat = {name: value for name, value in body.items() if name not in OPTION_GROUPS}
    for group in OPTION_GROUPS:
        if not isinstance(options := body.get(group), dict | None):
            raise OptionGroupError(f"`{group}` must be a JSON object.", group)
        for name, value in (options or {}).items():
            if flat.get(name) is None:
                flat[name] = value
            elif value not in (None, flat[name]):
                message = f"{name[:80]!r} has another value in `{group}`. Keep one."
                raise OptionGroupError(message, group)
    return flat


# A prompt's size only guides scheduling, so an estimate without a tokenizer is enough.
CHARACTERS_PER_TOKEN = 4

TOKENS_PER_MEDIA_PART = 1_000

# Caching a shorter prefix saves too little to reorder jobs or a template for it.
MIN_PREFIX_CHARACTERS = 512
