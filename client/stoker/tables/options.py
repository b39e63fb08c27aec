"""The options of `Client.map`, which are also the flags of `stoker batch`."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator
from pydantic_core import from_json, to_json

from stoker.settings import Name, Settings, flag, one_value_for_each_name, switch
from stoker.wire.batch import MAX_NAME_LENGTH, window_seconds
from stoker.wire.endpoint import Endpoint
from stoker.wire.job import Priority

OUTPUT_HELP = "The .csv, .jsonl, .parquet or .xlsx file for the answers, or - for standard output."
# As FILE it is standard input, and as OUT standard output.
STANDARD_STREAM = Path("-")


def _param(pair: str) -> str:
    name, _, value = pair.partition("=")
    try:
        from_json(value if name else "")
    except ValueError:
        raise ValueError("""expected KEY=JSON, such as temperature=0 or 'stop="END"'""") from None
    return pair


def _endpoint(name: object) -> Endpoint:
    short = str(name).strip("/").removeprefix("v1/").removesuffix("/completions").upper()
    if short not in ("CHAT", "COMPLETIONS", "EMBEDDINGS"):
        raise ValueError(
            "expected chat, completions or embeddings, or the path of one. For another route, "
            "give each row a `url` and a `body`"
        )
    return Endpoint[short]


def _hours(hours: str) -> str:
    window_seconds(window := hours.removesuffix("h") + "h")
    return window


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("expected an encoding such as utf-8, cp1251 or shift_jis") from None
    return name


def _as_pairs(params: object) -> object:
    if not isinstance(params, Mapping):
        return params
    return [f"{name}={to_json(value).decode()}" for name, value in params.items()]


def _split_at_commas(choices: object) -> object:
    if not isinstance(choices, str):
        return choices
    return [each.strip() for each in next(csv.reader([choices], skipinitialspace=True), [])]


def _check_choices(choices: list[str]) -> list[str]:
    if not all(map(str.strip, choices)) or len(set(choices)) < 2:
        raise ValueError("expected two or more choices that are not empty, such as yes,no")
    return list(dict.fromkeys(choices))


Param = Annotated[str, AfterValidator(_param)]
Params = Annotated[
    tuple[Param, ...], BeforeValidator(_as_pairs), AfterValidator(one_value_for_each_name)
]
Choices = Annotated[list[str], BeforeValidator(_split_at_commas), AfterValidator(_check_choices)]
EndpointName = Annotated[Endpoint, BeforeValidator(_endpoint)]
CompletionWindow = Annotated[str, BeforeValidator(str), AfterValidator(_hours)]
Encoding = Annotated[str, AfterValidator(_encoding)]


class TableOptions(Settings):
    output: Path | None = flag(None, "OUT", OUTPUT_HELP, json_schema_extra={"short": "-o"})

    # What to ask.
    template: Name | None = flag(None, "TEXT", "The prompt, with {column} for a row's cells.")
    template_file: Path | None = flag(None, "FILE", "Read the template from this file.")
    system: Name | None = flag(None, "TEXT", "A system message, filled in like the template.")
    system_file: Path | None = flag(None, "FILE", "Read the system message from this file.")
    keep_braces: tuple[Name, ...] = flag(
        (), "NAME", "Send {NAME} as text, even if NAME is or resembles a column."
    )
    # A path, or in Python also a table.
    examples: Any = flag(
        None, "FILE", "Few-shot examples: rows like the input's, with a column `answer`."
    )
    image: Name | None = flag(None, "COLUMN", "Attach the image at this column's path or URL.")
    endpoint: EndpointName | None = flag(
        None, "NAME", "chat (the default), completions or embeddings."
    )

    # How to answer.
    model: Name | None = flag(None, "NAME", "The model for every row. Overrides a row's own.")
    max_tokens: int | None = flag(None, "N", "The most tokens in each answer.", ge=1)
    temperature: float | None = flag(
        None,
        "NUMBER",
        "The sampling temperature. At 0, identical requests run once.",
        ge=0,
        allow_inf_nan=False,
    )
    param: Params = flag((), "KEY=JSON", "A field to add to each request, as in seed=1.")
    # A path, or in Python also a dict or a pydantic model.
    answer_schema: Any = flag(
        None, "FILE", "A JSON Schema for the answers. Each property gets a column.", alias="schema"
    )
    choices: Choices | None = flag(None, "A,B,C", "Make each answer one of these.")

    # How to read the input.
    encoding: Encoding | None = flag(None, "NAME", "The encoding of FILE, if not UTF-8.")
    no_header: bool = switch(
        "The first row is data. Name the columns column_1, column_2 and so on."
    )
    sheet: Name | None = flag(None, "NAME", "The workbook's sheet to read.")

    # The batch.
    name: Name | None = flag(
        None, "TEXT", "The batch's name. Default: the file's.", max_length=MAX_NAME_LENGTH
    )
    priority: Priority | None = flag(None, "NAME", "bulk (the default), normal or interactive.")
    window: CompletionWindow = flag("24h", "HOURS", "The batch's time limit, up to 168h.")

    # Which rows to run.
    limit: int | None = flag(None, "N", "Run only the first N rows.", ge=1, lt=2**32)
    dry_run: bool = switch("Show the first requests and estimate the work, but send nothing.")
    update: bool = switch("Keep the answers in OUT that still hold, and run the other rows.")
    retry_failed: bool = switch("Run only the rows that failed in OUT.")
    overwrite: bool = switch("Replace OUT, whatever it holds.")
