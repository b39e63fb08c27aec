"""The client's settings, and how a setting is declared. The command line makes flags of them."""

import os
import shlex
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar
from urllib.parse import SplitResult, urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from stoker.errors import ClientError
from stoker.messages import option
from stoker.safe_text import without_secrets


def split_url(url: str) -> SplitResult:
    """Parse a URL. Hides urllib's error, which quotes the bad part and so maybe a password."""
    try:
        parts = urlsplit(url)
        if parts.port != 0 and "@" not in parts.path + parts.fragment:
            return parts
    except ValueError:
        pass
    raise ValueError("the URL is not valid; check its port, and percent-encode its password")


def _server_url(url: str) -> str:
    parts = split_url(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("expected a URL that begins with http:// or https://")
    # Accept the base URL that OpenAI's client takes, which ends in /v1.
    return url.rstrip("/").removesuffix("/v1")


ServerUrl = Annotated[str, AfterValidator(_server_url)]

BearerKey = Annotated[str, Field(pattern=r"^[!-~]+$")]

Name = Annotated[str, Field(min_length=1)]


def flag(default: object, metavar: str | None, description: str, **options: Any) -> Any:
    """Declare a setting. `default` is a value, a function that returns one, or ... if required."""
    options["default_factory" if callable(default) else "default"] = default
    return Field(title=metavar, description=description, **options)


def switch(description: str, **options: Any) -> Any:
    """Declare a flag that takes no value, and is off by default."""
    return flag(False, None, description, **options)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True)


class ClientSettings(Settings):
    """Settings of the commands that call the API."""

    url: ServerUrl = flag("http://127.0.0.1:8080", "URL", "The API's URL.")
    api_key: BearerKey | None = flag(None, "KEY", "The API key, sent as a bearer token.")


SettingsT = TypeVar("SettingsT", bound=Settings)

# By the type of pydantic's error, whose own message describes its parser.
_EXPECTED = {
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
    "float_parsing": "a number",
    "date_from_datetime_parsing": "a date as YYYY-MM-DD",
    "date_from_datetime_inexact": "a date as YYYY-MM-DD",
}


def validated(
    model: type[SettingsT], given: Mapping[str, Any], describe: Callable[[str], str] = option
) -> SettingsT:
    """Build the settings, or raise an error that names the wrong one as `describe` does."""
    try:
        return model(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        setting = describe(str(problem["loc"][0]))
        if problem["type"] == "missing":
            raise ClientError(f"{setting} is required.") from None
        if expected := _EXPECTED.get(problem["type"]):
            raise ClientError(f"{setting}: expected {expected}.") from None
        cause = problem.get("ctx", {}).get("error", problem["msg"])  # A validator's own message.
        raise ClientError(f"{setting}: {cause}.") from None


def client_settings(url: str | None, api_key: str | None) -> ClientSettings:
    url, api_key = url or os.getenv("STOKER_URL"), api_key or os.getenv("STOKER_API_KEY")
    return validated(ClientSettings, {"url": url or None, "api_key": api_key or None})


def url_flag(url: str) -> str:
    """Return " --url URL" for a command that the user is told to run, or "" for the default URL."""
    return "" if url == ClientSettings().url else f" --url {shlex.quote(without_secrets(url))}"


def one_value_for_each_name(pairs: tuple[str, ...]) -> tuple[str, ...]:
    values: dict[str, str] = {}
    for name, _, value in (pair.partition("=") for pair in pairs):
        if values.setdefault(name, value) != value:
            raise ValueError(f"{name} is given more than once, and takes one value")
    return pairs
