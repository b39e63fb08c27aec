"""The types of the settings' values, with the validators that normalize them or reject them."""

import re
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated
from urllib.parse import parse_qs, unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from shared.models import owner
from shared.models.job import MAX_SECONDS
from shared.sentinel_url import SentinelUrl
from stoker.settings import Name, one_value_for_each_name, split_url


def _redis_url(url: str) -> str:
    if url.partition("://")[0].endswith("+sentinel"):
        SentinelUrl.parse(url)
        return url
    if "," in url.rpartition("@")[2].partition("?")[0] and not url.startswith("unix:"):
        raise ValueError("name only one node of a Cluster, or use redis+sentinel:// for Sentinels")
    parts = split_url(url)
    if parts.scheme == "unix" and parts.path:
        return url
    if parts.scheme not in ("redis", "rediss") or not parts.hostname:
        raise ValueError("expected a URL such as redis://127.0.0.1:6379")
    if not re.fullmatch(r"/?\d*", parts.path):
        raise ValueError("only a database number may follow the port")
    return url


def _matching(pattern: str, expected: str) -> AfterValidator:
    """Make a validator that requires `pattern`, and otherwise says what is `expected`."""

    def validate(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"expected {expected}")
        return value

    return AfterValidator(validate)


def _storage(location: str) -> str:
    if "://" not in location:
        return str(Path(location).expanduser().absolute())
    parts = urlsplit(location)
    if parts.scheme == "file":
        return _storage(unquote(parts.netloc + parts.path))
    if parts.scheme != "s3" or not re.fullmatch(r"[\w.-]+", parts.netloc):
        raise ValueError("expected a folder, or a URL such as s3://bucket/prefix")
    if not set(parse_qs(parts.query)) <= {"endpoint", "region"}:
        raise ValueError("only `endpoint` and `region` may follow the ?")
    return location


def _size(size: object) -> object:
    if not isinstance(size, str):
        return size
    if not (found := re.fullmatch(r"(\d+) *(?:([kmg])i?)?b?", size.lower())):
        raise ValueError("expected a size such as 500kB or 32MB")
    return int(found[1]) << {None: 0, "k": 10, "m": 20, "g": 30}[found[2]]


def _network(network: str) -> str:
    try:
        return str(ip_network(network, strict=False))
    except ValueError:
        raise ValueError("expected an address, or a network such as 10.1.0.0/16") from None


_LOWERCASE = AfterValidator(str.lower)
_NO_TRAILING_SLASH = AfterValidator(lambda value: value.rstrip("/"))
_ORIGIN = _matching(
    r"\*|null|[a-z][a-z\d+.-]*://[^/?#@*\s]+/?", "an origin such as https://chat.example.com, or *"
)
_HOST = _matching(r"\*|[a-z\d_.-]+", "a host name such as llm.example.com, without a port")
_WEBHOOK_SECRET = _matching(
    r"whsec_(?=.{32})([A-Za-z\d+/]{4})+([A-Za-z\d+/]{2}[A-Za-z\d+/=]=)?",
    "whsec_ and then the output of `openssl rand -base64 32`",
)
_PATH = _matching(r"(?a)(/[\w.~-]+)*/?", "a path such as /llm")

RedisUrl = Annotated[str, AfterValidator(_redis_url)]
Alias = Annotated[str, _matching(r"(?s)[^=]+=.+", "ALIAS=MODEL")]
Aliases = Annotated[tuple[Alias, ...], AfterValidator(one_value_for_each_name)]
ModelArguments = Annotated[str, _matching(r"[^-=].*=.*", "MODEL=ARGUMENTS, on one line")]
GpuList = Annotated[
    str,
    AfterValidator(lambda value: value.replace(" ", "").lower()),
    _matching(r"(?a)all|\d{1,4}(,\d{1,4})*", "all, or GPU numbers such as 0,1"),
]
Origin = Annotated[str, _LOWERCASE, _ORIGIN, _NO_TRAILING_SLASH]
PathPrefix = Annotated[str, _PATH, _NO_TRAILING_SLASH]
Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Seconds = Annotated[float, Field(ge=0, le=12 * MAX_SECONDS)]
StorageLocation = Annotated[Name, AfterValidator(_storage)]
Bytes = Annotated[int, BeforeValidator(_size), Field(gt=0)]
# Redis stores a request as one string, and a string is limited to 512 MB.
RequestBytes = Annotated[Bytes, Field(le=500 << 20)]
Count = Annotated[int, Field(ge=1, lt=2**53)]
Host = Annotated[str, _LOWERCASE, _HOST]
Network = Annotated[str, AfterValidator(_network)]
WebhookSecret = Annotated[str, _WEBHOOK_SECRET]
KeyName = Annotated[str, Field(pattern=f"^{owner.NAME_PATTERN}$")]
