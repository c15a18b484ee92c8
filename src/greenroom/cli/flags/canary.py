"""`--canary`, which `ship` and `deploy` share."""

import click


def _percent(text: str) -> int:
    digits = text.removesuffix("%")
    if not (digits.isdecimal() and len(digits) < 4 and 0 < int(digits) < 100):
        raise ValueError(
            "give a percentage from 1 to 99. `deploy --prod` gives a canary to everyone, "
            "and `rollback --prod` ends it."
        )
    return int(digits)


canary_option = click.option(
    "--canary",
    metavar="PERCENT",
    type=_percent,
    help="Release it to only this percentage of production's users, and roll it back if it "
    "is worse.",
)
