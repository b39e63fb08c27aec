"""A webhook's URL, and the receiver that it names."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field


def _validate_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_url = False
    if not is_url or not re.fullmatch(r"[!-\[\]-~]+", url):
        raise ValueError("expected a URL in ASCII, such as https://example.com/done")
    return url


Webhook = Annotated[
    str,
    Field(max_length=2_048, description="A URL that gets a signed POST when the work ends."),
    AfterValidator(_validate_url),
]


def receiver_of(url: str) -> str:
    """Identify the server behind a webhook's URL, as in "example.com:https"."""
    parts = urlsplit(url)
    return f"{parts.hostname}:{parts.port or parts.scheme}"
