"""Makes a flag and a STOKER_* variable of every setting."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, get_origin

import click
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from shared.errors import FatalError
from shared.settings import Settings

Kind = TypeVar("Kind", bound=Settings)
Callback = Callable[..., None]


class _Text(click.types.StringParamType):
    """Every flag collects all of its values, so that a second one is never dropped unseen."""

    def __init__(self, *, repeats: bool) -> None:
        self._repeats = repeats

    def split_envvar_value(self, rv: str) -> list[str]:
        return rv.split(",") if self._repeats else [rv]


def with_settings(kind: type[Settings]) -> Callable[[Callback], Callback]:
    """Give a command the flags of `kind`, and call it with their values as its first argument."""
    fields = {field.alias or name: field for name, field in kind.model_fields.items()}

    def decorate(command: Callback) -> Callback:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            given = {name: _value(name, fields[name], arguments.pop(name)) for name in fields}
            command(_validate(kind, given), **arguments)

        for name, field in reversed(fields.items()):
            _option(name, field)(run)
        return run

    return decorate


def as_environment(settings: Settings) -> dict[str, str]:
    """The variables that give a child these settings. Unlike flags, `ps` does not show them."""
    values = settings.model_dump(mode="json", exclude_none=True, by_alias=True)
    return {
        _variable(name): ",".join(value) if isinstance(value, list) else str(value)
        for name, value in values.items()
    }


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _variable(name: str) -> str:
    return "STOKER_" + name.upper()


def _repeats(field: FieldInfo) -> bool:
    return get_origin(field.annotation) is tuple


def _value(name: str, field: FieldInfo, given: bool | tuple[str, ...]) -> object:
    if isinstance(given, bool) or _repeats(field):
        return given
    if len(set(given)) > 1:
        raise click.UsageError(f"{_flag(name)} is given more than once, and takes one value.")
    return given[0] if given else None


def _option(name: str, field: FieldInfo) -> Callable[[Callback], Callback]:
    repeats = _repeats(field)
    notes = [field.description or ""]
    if repeats:
        notes.append("May be repeated.")
    if field.is_required():
        notes.append("Required.")
    elif default := field.get_default(call_default_factory=True):
        notes.append(f"Default: {default}.")
    kind: dict[str, Any] = {
        "type": _Text(repeats=repeats),
        "metavar": field.title,
        "multiple": True,
    }
    if field.annotation is bool:
        kind = {"is_flag": True}
    extra = field.json_schema_extra
    short = [str(extra["short"])] if isinstance(extra, dict) else []
    kind |= {"envvar": _variable(name), "show_envvar": True, "help": " ".join(notes)}
    return click.option(*short, _flag(name), name, **kind)


def _validate(kind: type[Kind], given: dict[str, Any]) -> Kind:
    try:
        return kind(**{name: value for name, value in given.items() if value not in (None, ())})
    except ValidationError as failure:
        problem = failure.errors()[0]
        name = str(problem["loc"][0])
        setting = f"{_flag(name)} ({_variable(name)})"
        if problem["type"] == "missing":
            raise FatalError(f"{setting} is required.") from failure
        raise FatalError(f"{setting}: {problem['msg'].removeprefix('Value error, ')}.") from failure
