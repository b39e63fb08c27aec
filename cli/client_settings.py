"""The settings of the commands that call the API, and a client for such settings."""

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from stoker.settings import ClientSettings, Name, flag, switch
from stoker.tables.options import OUTPUT_HELP, TableOptions

if TYPE_CHECKING:
    from stoker import Client


class AskSettings(ClientSettings):
    model: Name | None = flag(None, "NAME", "The model to ask. Default: the API's default model.")
    system: str | None = flag(None, "TEXT", "A system message.")
    max_tokens: int | None = flag(None, "N", "The most tokens in the answer.", ge=1)


class BatchSettings(TableOptions, ClientSettings):
    """The options of `Client.map_file`, and where the API is."""


class ResultsSettings(ClientSettings):
    output: Path = flag(..., "OUT", OUTPUT_HELP, json_schema_extra={"short": "-o"})
    overwrite: bool = switch("Replace OUT, whatever it holds.")


class StatusSettings(ClientSettings):
    watch: bool = switch("Refresh every second.")
    as_json: bool = switch("Print the JSON of GET /v1/status.", alias="json")


class UsageSettings(ClientSettings):
    start: date | None = flag(None, "YYYY-MM-DD", "The first day. Default: 29 days before --end.")
    end: date | None = flag(None, "YYYY-MM-DD", "The last day. Default: today, in UTC.")
    as_json: bool = switch("Print the JSON of GET /v1/usage.", alias="json")


def connect(settings: ClientSettings) -> "Client":
    """Return a client for a short command, which reports an outage instead of waiting it out."""
    from stoker import Client

    return Client(settings.url, settings.api_key, retry_seconds=0)
