"""The entry point: runs a command, and turns its error into one line and an exit status."""

import io
import sys
from typing import NoReturn

import click

from cli.commands import stoker
from shared.errors import FatalError
from stoker import messages
from stoker.errors import ClientError
from stoker.safe_text import printable


def main() -> None:
    messages.is_command_line = True
    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale may be ASCII.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        stoker(prog_name="stoker", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        print(error.format_message())
    except click.ClickException as error:
        _exit_with(error.format_message(), error.exit_code)
    except click.Abort:
        sys.exit(130)
    except (ClientError, FatalError) as error:
        _exit_with(str(error), 1)


def _exit_with(message: str, status: int) -> NoReturn:
    print(f"stoker: {printable(message)}", file=sys.stderr)
    sys.exit(status)
