"""Click commands whose errors say how to correct a wrong command line."""

from difflib import get_close_matches

import click

# Click's own 0.6 offers --api-key for --max-token.
_MIN_SIMILARITY = 0.75
_VLLM_HINT = "Arguments for vLLM go after `--`."


class Command(click.Command):
    """Suggests only close matches for an unknown flag, and quotes for extra arguments."""

    allow_extra_args = True  # `parse_args` rejects them instead of click.

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            extra = super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            name = error.option_name
            close = get_close_matches(name, error.possibilities or (), cutoff=_MIN_SIMILARITY)
            raise click.NoSuchOption(name, possibilities=close) from None
        if extra and not ctx.resilient_parsing:
            ctx.fail(
                f"Too many arguments ({' '.join(extra)}). Put a prompt, or any other value that "
                "has spaces, in quotes."
            )
        return extra


class VllmCommand(Command):
    """A command with the argument `vllm_args`, which takes only what follows `--`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        count_after_dashes = len(args) - args.index("--") - 1 if "--" in args else 0
        try:
            extra = super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            ctx.fail(f"{error.format_message()} {_VLLM_HINT}")
        vllm_args = ctx.params["vllm_args"] or []
        if len(vllm_args) > count_after_dashes and not ctx.resilient_parsing:
            ctx.fail(
                f"Unexpected argument {vllm_args[0]!r}. Name a model with --model. {_VLLM_HINT}"
            )
        return extra
