"""The manual says what the code does."""

import re
from pathlib import Path

import pytest

from cli.main import stoker
from shared import settings
from tests.driving import CHECKOUT

PAGES = [
    *(CHECKOUT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")),
    *sorted(CHECKOUT.glob("docs/*.md")),
]
KEYS = stoker.commands["keys"].commands


def defaults_under(*headings):
    """What the page of settings says of each flag. A later section overrides an earlier one."""
    page, said = (CHECKOUT / "docs/settings.md").read_text(), {}
    for heading in headings:
        section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
        said |= re.findall(r"^\| (?:`-\w`, )?`(--[a-z-]+)[^|]*\|([^|]*)\|", section, re.MULTILINE)
    return {flag: default.strip() for flag, default in said.items()}


API, WORKER, UP = "`stoker api`", "`stoker worker`", "`stoker up`"
CLIENTS = "`stoker ask`, `batch`, `status` and `cancel`"


@pytest.mark.parametrize(
    ("command", "kind", "headings", "but_for"),
    [
        ("api", settings.ApiSettings, [API], []),
        ("worker", settings.WorkerSettings, [WORKER], []),
        ("up", settings.UpSettings, [API, WORKER, UP], ["--check", "--exit-when-idle"]),
        ("create", settings.NewKeySettings, ["`stoker keys`", "`stoker keys create`"], []),
        ("list", settings.KeysSettings, ["`stoker keys`"], []),
        ("revoke", settings.KeysSettings, ["`stoker keys`"], []),
        ("ask", settings.AskSettings, [CLIENTS, "`stoker ask`"], []),
        ("batch", settings.BatchSettings, [CLIENTS, "`stoker batch`"], []),
        ("status", settings.StatusSettings, [CLIENTS, "`stoker status`"], []),
        ("cancel", settings.ClientSettings, [CLIENTS], []),
    ],
)
def test_the_page_of_settings_has_every_flag_with_its_default(
    monkeypatch, command, kind, headings, but_for
):
    monkeypatch.delenv("XDG_DATA_HOME")
    said = defaults_under(*headings)
    options = [option for each in (stoker.commands | KEYS)[command].params for option in each.opts]
    assert said.keys() - but_for == {option for option in options if option.startswith("--")}

    needed = {"redis": "redis://it"} if said.get("--redis") == "required" else {}
    usual = kind(**needed).model_dump(by_alias=True)
    for name in usual.keys() - needed:
        default = said["--" + name.replace("_", "-")]
        if value := re.fullmatch("`(.*)`", default):
            assert kind(**needed, **{name: value[1]}).model_dump(by_alias=True) == usual, name
        else:
            assert not usual[name], name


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
    packages = "api|bench|cli|deploy|examples|shared|tests|worker"
    for path in re.findall(rf"`((?:{packages})/[\w./-]*)`", text):
        assert Path(CHECKOUT, path).exists(), path


def test_every_promise_names_a_test_that_exists():
    named = set(re.findall(r"`(test_\w+)`", (CHECKOUT / "docs/promises.md").read_text()))
    code = "".join(path.read_text() for path in (CHECKOUT / "tests").rglob("test_*.py"))
    assert named
    assert named <= set(re.findall(r"def (test_\w+)", code))
