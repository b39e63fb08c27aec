import os
import re
import socket

import click
import pytest

from cli.flags import with_settings
from shared.settings import ApiSettings
from tests.support.fork_server import stoker

REDIS = "--redis=redis://127.0.0.1:1"


@pytest.mark.parametrize(
    ("arguments", "setting"),
    [
        (["api"], "--redis"),
        (["api", "--redis=http://127.0.0.1"], "--redis"),
        (["api", REDIS, "--port=eighty"], "--port"),
        (["api", REDIS, "--alias=gpt"], "--alias"),
        (["api", REDIS, "--max-body=lots"], "--max-body"),
        (["api", REDIS, "--webhook-secret=hunter2"], "--webhook-secret"),
        (["api", REDIS, "--allow-webhook-network=lan"], "--allow-webhook-network"),
        (["api", REDIS, "--allow-media-host=https://example.com"], "--allow-media-host"),
        (["api", "--redis=redis://user:hunter2/x@127.0.0.1"], "percent-encode"),
        (["api", "--redis=redis://:hunter2@127.0.0.1:1,127.0.0.1:2"], "only one node"),
        (["keys", "create", "a:b", REDIS], "NAME"),
        (["keys", "create", "a", REDIS, "--max-priority=high"], "--max-priority"),
        (["api", REDIS, "--prot=80"], "--prot"),
        (["worker", REDIS], "--engine"),
        (["worker", REDIS, "--engine=127.0.0.1:1"], "--engine"),
        (["worker", REDIS, "--engine=http://127.0.0.1:1", "--max-running=0"], "--max-running"),
        (["up", "--engine=http://127.0.0.1:1", "--model=another"], "--model"),
        (
            ["up", "--default-model=A", "--default-model=B"],
            "--default-model is given more than once",
        ),
        (
            ["worker", REDIS, "--engine=http://127.0.0.1:1", "--engine=http://127.0.0.1:2"],
            "--engine is",
        ),
        (["api", REDIS, "--redis=redis://:hunter2@127.0.0.1:1"], "--redis is given more than once"),
        (["api", REDIS, "--alias=gpt=A", "--alias=gpt=B"], "gpt is given more than once"),
        (["batch", "in.csv", "-o", "a.csv", "--output=b.csv"], "--output is given more than once"),
        (["batch", "in.csv", "--param=n=1", "--param=n=2"], "n is given more than once"),
    ],
)
async def test_a_wrong_value_stops_the_program_with_one_line_that_names_it(arguments, setting):
    ran = await stoker(*arguments)
    (line,) = ran.err.splitlines()
    assert ran.status != 0
    assert setting in line
    assert "hunter2" not in line


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        ("up org/model", "Name a model with --model. Arguments for vLLM go after `--`."),
        ("up org/model -- --seed=1", "with --model. Arguments for vLLM go after `--`."),
        (f"worker {REDIS} org/model", "with --model. Arguments for vLLM go after `--`."),
        ("up --max-model-len 4096", "Arguments for vLLM go after `--`."),
        ("worker --enable-auto-tool-choice", "Arguments for vLLM go after `--`."),
        ("ask Why is the sky blue", "in quotes."),
        ("batch in.csv -o out.csv --template Mood of {review}", "in quotes."),
        ("usage --start yesterday", "expected a date as YYYY-MM-DD."),
        ("usage --end 20300101", "expected a date as YYYY-MM-DD."),
        (f"keys create a {REDIS} --tokens-per-day 5M", "expected a whole number."),
        (f"api {REDIS} --keep-jobs 1d", "expected a number."),
    ],
)
async def test_a_wrong_command_line_says_how_to_correct_it(command, ending):
    ran = await stoker(*command.split())
    assert ran.status != 0
    assert ran.err.endswith(f"{ending}\n")


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("ask hi --max-token 5", ["--max-token", "--max-tokens"]),
        ("up --prot 80", ["--prot", "--port"]),
        ("up --max-model-len 4096", ["--max-model-len"]),
    ],
)
async def test_only_a_close_match_is_suggested_for_an_unknown_flag(command, flags):
    assert re.findall(r"--\w[\w-]*", (await stoker(*command.split())).err) == flags


async def test_a_wrong_flag_of_a_batch_does_not_exit_as_if_some_rows_had_failed():
    assert (await stoker("batch", "in.csv", "-o", "out.csv", "--limit=0")).status == 2


async def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = await stoker("api", REDIS, f"--port={taken.getsockname()[1]}")
    assert ran.err.startswith("stoker: --port: cannot listen")


async def test_up_on_a_port_that_is_taken_says_that_stoker_may_be_running(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = await stoker("up", f"--data-dir={tmp_path}", f"--port={taken.getsockname()[1]}")
    assert "Stoker may already be running" in ran.err


async def test_a_variable_sets_a_value_and_a_flag_overrides_it(api):
    assert (await stoker("status", env=os.environ | {"STOKER_URL": api.url})).status == 0
    wrong = os.environ | {"STOKER_URL": "nowhere"}
    assert "STOKER_URL" in (await stoker("status", env=wrong)).err
    assert (await stoker("status", "--url", api.url, env=wrong)).status == 0


def test_only_the_variable_of_a_flag_that_may_be_repeated_is_split_at_commas(monkeypatch):
    monkeypatch.setenv("STOKER_MODEL", "A,B")
    monkeypatch.setenv("STOKER_DEFAULT_MODEL", "A, or B")
    seen = []
    command = click.command()(with_settings(ApiSettings)(lambda settings: seen.append(settings)))
    command([REDIS, REDIS, "--alias=a=A", "--alias=b=B"], standalone_mode=False)
    (settings,) = seen
    assert (settings.model, settings.default_model) == (("A", "B"), "A, or B")
    assert settings.alias == ("a=A", "b=B")


async def test_help_cuts_no_summary_short_and_begins_with_what_matters():
    commands, up = (
        (await stoker("--help")).out,
        " ".join((await stoker("up", "--help")).out.split()),
    )
    assert "..." not in commands.partition("Commands:")[2]
    assert commands.partition("Commands:")[2].split()[0] == "up"
    assert up.index("--model NAME") < up.index("--port PORT") < up.index("--log-level LEVEL")
    assert "per key. Default: 100GB." in up
