"""Cron expressions, which mean what they do to Debian's cron, also when the clocks change."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}
_FORM = 'Write minute, hour, day, month and weekday, as in "0 3 * * 1-5", or @daily.'


def next_tick(expression: str, timezone: str, after: datetime) -> datetime:
    """Returns the first time after `after` that the expression names, in UTC."""
    from cronsim import CronSim

    local = CronSim(_ALIASES.get(expression, expression), after.astimezone(ZoneInfo(timezone)))
    # In an hour that occurs twice, a fixed time is given as its first, which may have passed.
    return next(tick for each in local if (tick := each.astimezone(UTC)) > after)


def check_cron(expression: str) -> str:
    from cronsim import CronSimError

    if expression not in _ALIASES and len(expression.split()) != 5:
        raise ValueError(f"must have five fields. {_FORM}")
    try:
        next_tick(expression, "UTC", datetime.now(UTC))
    except (CronSimError, StopIteration, ValueError) as error:
        raise ValueError(f"names no time ({str(error).lower() or 'never'}). {_FORM}") from None
    return expression


def check_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("must be a time zone's name, such as Europe/Berlin or UTC.") from None
    return name
