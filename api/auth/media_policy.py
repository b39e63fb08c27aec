"""Prevents SSRF through vLLM: refuses media URLs and KV transfers that are not allowed. No I/O."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from shared import Json
from shared.errors import StokerError
from shared.models.owner import ANONYMOUS
from shared.settings import ApiSettings

_MEDIA_FIELDS = frozenset({"image_url", "video_url", "audio_url", "file_url"})
_TRANSFER_FIELDS = ("kv_transfer_params", "ec_transfer_params")
# vLLM fetches no URL from these fields, and a JSON schema in them may have an `image_url` property.
_UNFETCHED_FIELDS = (
    *("tools", "response_format", "structured_outputs", "guided_json", "output_config", "text"),
    "metadata",
)
# Matches only simple URLs, so that vLLM's URL parser cannot find a different host than this does.
_HOST = re.compile(r"https?://([a-z\d.-]+)(?::\d+)?(?:/|\Z)", re.ASCII | re.IGNORECASE)


def check(
    body: Json,
    owner: str,
    settings: ApiSettings,
    field_prefix: str = "",
    plugin_input: object = None,
) -> None:
    """Raise a 403 if the request would make vLLM connect to a host that is not allowed.

    An API without keys trusts every caller. `field_prefix` goes before a field's name in errors.
    In `plugin_input`, whose format is unknown, every string that looks like a URL counts.
    """
    if owner == ANONYMOUS:
        return
    extra_args = body.get("vllm_xargs")  # vLLM merges these with the transfer fields.
    if isinstance(extra_args, str):  # An audio route's form has them as JSON text.
        with suppress(ValueError, RecursionError):  # vLLM's parser, so that both read it alike.
            extra_args = json.loads(extra_args)
    for field in _TRANSFER_FIELDS:
        is_given = body.get(field) is not None or (
            isinstance(extra_args, dict) and field in extra_args
        )
        if is_given and owner not in settings.allow_kv_transfer:
            message = f"This key may not send `{field_prefix}{field}`. See --allow-kv-transfer."
            raise StokerError(403, "kv_transfer_refused", message, f"{field_prefix}{field}")
    for field in body.keys() - _UNFETCHED_FIELDS:
        value = body[field]
        urls = _all_urls(value) if value is plugin_input else _media_urls(value)
        if not all(_may_fetch(url, settings.allow_media_host) for url in urls):
            message = (
                "vLLM would fetch a URL whose host is not in --allow-media-host. "
                "Send the content itself, as a data: URL or a base64 source."
            )
            raise StokerError(403, "media_url_refused", message, f"{field_prefix}{field[:100]}")


def _media_urls(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for field in _MEDIA_FIELDS.intersection(value):
            media = value[field]
            if isinstance(url := media.get("url") if isinstance(media, dict) else media, str):
                yield url
        source = value.get("source")  # of an image in Anthropic's format
        if isinstance(source, dict) and source.get("type") == "url":
            yield str(source.get("url"))
        # The arguments of an earlier tool call reach the model as text, whatever their names.
        skipped = "input" if value.get("type") == "tool_use" else None
        value = [each for name, each in value.items() if name != skipped]
    if isinstance(value, list) and set(map(type, value)) & {dict, list}:
        for item in value:
            yield from _media_urls(item)


def _all_urls(value: object) -> Iterator[str]:
    if isinstance(value, str) and "://" in value:
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _all_urls(item)


def _may_fetch(url: str, hosts: tuple[str, ...]) -> bool:
    if not url or url[:5].lower() == "data:":
        return True
    match = _HOST.match(url)
    return bool(match and (match[1].lower() in hosts or "*" in hosts))
