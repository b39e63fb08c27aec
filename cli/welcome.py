"""What `stoker up` prints once it is ready: its URL, and two commands to try."""

import json
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from stoker.settings import url_flag


def welcome_message(
    url: str, models: Sequence[str], default_model: str | None, *, has_keys: bool
) -> str:
    question = "Why is the sky blue?"
    messages = [{"role": "user", "content": question}]
    chat = {"model": default_model or models[0], "messages": messages, "max_tokens": 50}
    body = shlex.quote(json.dumps({"input": chat}))
    key = ' -H "Authorization: Bearer $STOKER_API_KEY"' if has_keys else ""
    first = "put a key in STOKER_API_KEY and " if has_keys else ""
    return f"""
Stoker is ready at {url}, serving {", ".join(models)}.
OpenAI's clients take {url}/v1 as their base URL, and the routes are at /docs.
Ctrl-C stops everything. In another terminal, {first}try:

  {_stoker_command()} ask{url_flag(url)} "{question}"

  curl -sS '{url}/v1/jobs?wait=60'{key} -H 'Content-Type: application/json' -d {body}
"""


def _stoker_command() -> str:
    """Return how to call `stoker`. Under `make up` it is in a venv that is not on the PATH."""
    script = Path(sys.executable).with_name("stoker")
    return "stoker" if shutil.which("stoker") or not script.exists() else shlex.quote(str(script))
