"""Turns each field of a settings model into a click flag and a STOKER_* environment variable."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, get_origin

import click
from pydantic.fields import FieldInfo

from stoker.settings import Settings, validated

Callback = Callable[..., None]


class _FlagValue(click.types.StringParamType):
    """A string whose environment variable is split only if its flag is repeatable."""

    def __init__(self, separator: str | None) -> None:
        self._separator = separator

    def split_envvar_value(self, rv: str) -> list[str]:
        return rv.split(self._separator) if self._separator else [rv]


def with_settings(
    model: type[Settings], only_as_flags: Collection[str] = ()
) -> Callable[[Callback], Callback]:
    """Give a command the flags of `model`, and pass their values as its first argument.

    The settings in `only_as_flags` are not read from the environment.
    """
    fields = _fields_in_help_order(model)

    def describe(name: str) -> str:
        return _flag(name) if name in only_as_flags else f"{_flag(name)} ({_variable(name)})"

    def decorate(command: Callback) -> Callback:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            given = {name: _value(name, fields[name], arguments.pop(name)) for name in fields}
            command(validated(model, given, describe), **arguments)

        for name, field in reversed(fields.items()):
            _option(name, field, None if name in only_as_flags else _variable(name))(run)
        return run

    return decorate


def as_environment(settings: Settings) -> dict[str, str]:
    """Return the variables that pass `settings` to a child. Unlike flags, `ps` hides them."""
    values = settings.model_dump(mode="json", exclude_none=True, by_alias=True)
    for name, field in type(settings).model_fields.items():
        if separator := _separator(field):
            values[name] = separator.join(values[name])
    return {_variable(name): str(value) for name, value in values.items()}


def _fields_in_help_order(model: type[Settings]) -> dict[str, FieldInfo]:
    """Map each flag's name to its field. A command's own come before those that it inherits."""
    declared = (name for each in model.__mro__ for name in inspect.get_annotations(each))
    fields = model.model_fields
    return {fields[name].alias or name: fields[name] for name in declared if name in fields}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _variable(name: str) -> str:
    return "STOKER_" + name.upper()


def _is_repeatable(field: FieldInfo) -> bool:
    return get_origin(field.annotation) is tuple


def _extra(field: FieldInfo, name: str) -> str | None:
    extra = field.json_schema_extra
    return str(extra[name]) if isinstance(extra, dict) and name in extra else None


def _separator(field: FieldInfo) -> str | None:
    """What separates the values of a repeatable flag in its environment variable."""
    return (_extra(field, "separator") or ",") if _is_repeatable(field) else None


def _value(name: str, field: FieldInfo, given: bool | tuple[str, ...]) -> object:
    if isinstance(given, bool) or _is_repeatable(field):
        return given or None
    if len(set(given)) > 1:
        raise click.UsageError(f"{_flag(name)} is given more than once, and takes one value.")
    return given[0] if given else None


def _option(name: str, field: FieldInfo, variable: str | None) -> Callable[[Callback], Callback]:
    notes = [field.description or ""]
    if _is_repeatable(field):
        notes.append("May be repeated.")
    if field.is_required():
        notes.append("Required.")
    elif default := field.get_default(call_default_factory=True):
        notes.append(f"Default: {_as_size(default) if field.title == 'SIZE' else default}.")
    names = filter(None, [_extra(field, "short"), _flag(name), name])
    option = functools.partial(click.option, *names, envvar=variable, show_envvar=True)
    if field.annotation is bool:
        return option(help=" ".join(notes), is_flag=True)
    # Every flag collects all its values, so that `_value` can reject a conflicting second one.
    value = _FlagValue(_separator(field))
    return option(help=" ".join(notes), type=value, metavar=field.title, multiple=True)


def _as_size(size: int) -> str:
    """Write a number of bytes as a flag takes it, such as 32MB."""
    for unit, unit_bytes in (("GB", 1 << 30), ("MB", 1 << 20)):
        if size % unit_bytes == 0:
            return f"{size // unit_bytes}{unit}"
    return str(size)
