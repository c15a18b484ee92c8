import os
import re
import signal
import sys
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NoReturn

import click

from greenroom.cli.flags.session import session_flags, session_options
from greenroom.durations import parse_duration
from greenroom.errors import ConfigError
from greenroom.text import one_line

if TYPE_CHECKING:
    from greenroom.local.options import SessionOptions

_DASHED_TEXT = re.compile(r"-(?:[^a-zA-Z=\s][^=\s]*)?\s")  # "- a list", "--force is ignored"


class _Code(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # The value of -p is optional, so click takes one that starts with a dash for a flag.
        for index, (flag, value) in enumerate(pairwise(args)):
            if flag in ("-p", "--prompt") and _DASHED_TEXT.match(value):
                rest = super().parse_args(ctx, [*args[: index + 1], "", *args[index + 2 :]])
                ctx.params["prompt"] = value
                return rest
        return super().parse_args(ctx, args)


@click.command("code", cls=_Code)
@click.argument("model_argument", metavar="[MODEL]", required=False)
@click.option("-p", "--prompt", is_flag=False, flag_value="", help="Answer this message and exit.")
@click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "json", "stream-json"]),
    help="What -p prints. Default: text.",
)
@click.option(
    "-r",
    "--resume",
    metavar="[ID|NAME|latest]",
    is_flag=False,
    flag_value="latest",
    help="Continue a saved session.",
)
@click.option("--timeout", metavar="DURATION", help="Stop -p after this long, as in 90s or 10m.")
@session_flags
def command(
    model_argument: str | None,
    prompt: str | None,
    output: str | None,
    timeout: str | None,
    model: str | None,
    **flags: Any,
) -> None:
    """Work with an agent in this folder.

    It opens the terminal UI. With -p, it answers one message and exits. It runs the built-in coding
    agent, unless --agent names one of yours. MODEL is the same as -m.
    """
    if model_argument and len(model_argument.split()) > 1:
        raise ConfigError(
            f"{one_line(model_argument, 40)!r} stands where the model goes. "
            "Put a prompt directly after -p."
        )
    if flags["resume"] == "":  # An unset variable must not quietly start afresh.
        raise ConfigError("--resume has an empty id. Give a session's id, or `latest`.")
    if model and model_argument and model != model_argument:
        raise ConfigError(f"two models are given, {model_argument!r} and {model!r}. Give one.")
    options = session_options(model=model or model_argument, **flags)
    if prompt is None:
        if output or timeout:
            raise ConfigError("-o and --timeout belong to a one-shot run. Add -p PROMPT.")
        _open_terminal(options)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # also while it starts

    from greenroom.cli.one_shot import run_once
    from greenroom.cli.stopping import run
    from greenroom.tls import import_aiohttp

    timeout_s = None if timeout is None else parse_duration(timeout)
    import_aiohttp()
    sys.exit(run(run_once(options, prompt, output or "text", timeout_s)))


def _open_terminal(options: "SessionOptions") -> NoReturn:
    if not (os.isatty(0) and os.isatty(1)) or os.environ.get("TERM") == "dumb":
        raise ConfigError(
            "the terminal UI needs a terminal for its input and output. Run it in one, or run "
            'once with -p: greenroom code -p "Explain this project" (add -m mock to try it with '
            "no model). Piped input is added to the prompt of -p."
        )

    from greenroom.cli.one_shot import resume_hint
    from greenroom.cli.stopping import run
    from greenroom.tui.app import run_terminal

    status, session_id, next_command = run(run_terminal(options))
    if next_command:
        click.get_current_context().find_root().command.main([next_command], "greenroom")
    if session_id:
        click.echo(resume_hint(session_id, options.root), err=True)
    sys.exit(status)
