"""The manual matches the code: commands, flags, error codes, links, file paths and test names."""

import re
from pathlib import Path

import pytest

from cli import client_settings
from cli.main import stoker
from shared import settings
from stoker.settings import ClientSettings
from tests.support.clients import CHECKOUT

PAGES = [
    *(
        CHECKOUT / name
        for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md", "client/README.md")
    ),
    *sorted(CHECKOUT.glob("docs/*.md")),
]
COMMANDS = stoker.commands | stoker.commands["keys"].commands
FLAG_AND_DEFAULT = re.compile(r"^\| (?:`-\w`, )?`(--[a-z-]+)[^|]*\|([^|]*)\|", re.MULTILINE)


def documented_defaults(*headings):
    """Map each flag under these headings of settings.md to its default. Later sections win."""
    page, documented = (CHECKOUT / "docs/settings.md").read_text(), {}
    for heading in headings:
        section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
        documented |= FLAG_AND_DEFAULT.findall(section)
    return {flag: default.strip() for flag, default in documented.items()}


API, WORKER, UP = "`stoker api`", "`stoker worker`", "`stoker up`"
CLIENTS = "Commands that call the API"
KEY_LIMITS = "`stoker keys create` and `update`"


@pytest.mark.parametrize(
    ("command", "model", "headings", "excluded"),
    [
        ("api", settings.ApiSettings, [API], []),
        ("worker", settings.WorkerSettings, [WORKER], []),
        ("up", settings.UpSettings, [API, WORKER, UP], ["--check", "--exit-when-idle"]),
        ("create", settings.NewKeySettings, ["`stoker keys`", KEY_LIMITS], []),
        ("update", settings.KeyLimitSettings, ["`stoker keys`", KEY_LIMITS], ["--admin"]),
        ("usage", client_settings.UsageSettings, [CLIENTS, "`stoker usage`"], []),
        *((name, ClientSettings, [CLIENTS], []) for name in ("pause", "resume", "drain")),
        ("list", settings.KeysSettings, ["`stoker keys`"], []),
        ("revoke", settings.KeysSettings, ["`stoker keys`"], []),
        ("copy-to-cluster", settings.CopySettings, ["`stoker copy-to-cluster`"], []),
        ("ask", client_settings.AskSettings, [CLIENTS, "`stoker ask`"], []),
        ("batch", client_settings.BatchSettings, [CLIENTS, "`stoker batch`"], []),
        ("results", client_settings.ResultsSettings, [CLIENTS, "`stoker results`"], []),
        ("status", client_settings.StatusSettings, [CLIENTS, "`stoker status`"], []),
        ("cancel", ClientSettings, [CLIENTS], []),
    ],
)
def test_the_settings_page_has_every_flag_with_its_default(
    monkeypatch, command, model, headings, excluded
):
    monkeypatch.delenv("XDG_DATA_HOME")
    documented = documented_defaults(*headings)
    options = [option for each in COMMANDS[command].params for option in each.opts]
    assert documented.keys() - excluded == {option for option in options if option.startswith("--")}

    required = {
        name: "redis://it" for name, each in model.model_fields.items() if each.is_required()
    }
    assert all(documented[f"--{name}"] == "required" for name in required)
    defaults = model(**required).model_dump(by_alias=True)
    for name in defaults.keys() - required:
        default = documented["--" + name.replace("_", "-")]
        if value := re.fullmatch("`(.*)`", default):
            assert model(**required, **{name: value[1]}).model_dump(by_alias=True) == defaults, name
        else:
            assert not defaults[name], name


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_every_file_that_a_page_names_exists(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
    packages = "api|bench|cli|client|deploy|examples|shared|tests|worker"
    for path in re.findall(rf"`((?:{packages})/[\w./-]*)`", text):
        assert Path(CHECKOUT, path).exists(), path


def test_every_promise_names_a_test_that_exists():
    named = set(re.findall(r"`(test_\w+)`", (CHECKOUT / "docs/promises.md").read_text()))
    code = "".join(path.read_text() for path in (CHECKOUT / "tests").rglob("test_*.py"))
    assert named
    assert named <= set(re.findall(r"def (test_\w+)", code))


def test_the_table_of_commands_has_every_command():
    table = (CHECKOUT / "docs/settings.md").read_text().partition("\n## ")[0]
    assert COMMANDS.keys() <= set(re.findall(r"`(?:stoker )?(?:keys )?([a-z-]+)", table)) | {"keys"}


def test_every_error_code_that_the_source_gives_with_a_status_is_documented():
    source = "".join(
        path.read_text()
        for package in ("api", "shared", "worker")
        for pattern in ("*.py", "*.lua")
        for path in (CHECKOUT / package).rglob(pattern)
    )
    codes = set(re.findall(r"""\b[45]\d\d,\s+["']([a-z_]+)["']""", source))
    pages = "".join((CHECKOUT / "docs" / name).read_text() for name in ("errors.md", "batches.md"))
    assert {"no_worker", "worker_lost"} <= codes <= set(re.findall(r"`(\w+)`", pages))
