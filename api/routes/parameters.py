"""Parameters that several routes take."""

from collections.abc import AsyncIterator
from contextlib import ExitStack
from typing import Annotated

from fastapi import Depends, Header, Request

from shared.errors import invalid

# Azure's OpenAI clients add it to every URL.
_IGNORED = "api-version"


def query_of(request: Request) -> dict[str, str]:
    """The query's parameters. One that is repeated is refused, since only one value would count."""
    query: dict[str, str] = {}
    for name, value in request.query_params.multi_items():
        if name != _IGNORED and query.setdefault(name, value) != value:
            raise invalid(f"`{name[:80]}` is given more than once, and takes one value.", name[:80])
    return query


async def _refuse_unknown_filters(request: Request) -> None:
    known = [field.alias for field in request.scope["route"].dependant.query_params]
    for name in query_of(request):
        if name not in known:
            message = f"This list has no filter `{name[:80]}`. It takes {', '.join(known)}."
            raise invalid(message, name[:80])


async def _until_the_end() -> AsyncIterator[ExitStack]:
    with ExitStack() as held:
        yield held


# For lists: a script must not take a whole list for the filtered one that it asked for.
KNOWN_FILTERS_ONLY = Depends(_refuse_unknown_filters)
# What a route holds beyond its return, until its response has been sent.
Held = Annotated[ExitStack, Depends(_until_the_end)]
IdempotencyKey = Annotated[
    str | None,
    Header(min_length=1, description="The same key and body return what they first made."),
]
