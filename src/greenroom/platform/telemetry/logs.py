"""One line on stderr for each record, as JSON or as text, with no credential in it."""

import json
import logging
import sys
import time
from typing import Any
from urllib.parse import unquote, urlsplit

from greenroom.masking import Scrubber, redact
from greenroom.platform.config import Config
from greenroom.text import printable

_SHORTEST = 6  # a shorter value would be found in ordinary words
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
_known = Scrubber()


def hide(secret: str) -> None:
    """Keeps a secret out of every later log line of this process, whoever logs it."""
    if len(secret) >= _SHORTEST:
        _known.watch(secret)


def set_up_logs(config: Config, level: str, *, as_json: bool) -> None:
    for secret in (config.admin_token, config.secret_key, config.new_secret_key):
        hide(secret)
    hide(config.metrics_token)
    hide(config.identity_provider.client_secret if config.identity_provider else "")
    hide(_password_of(config.database_url))
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Lines(as_json))
    number = logging.getLevelNamesMapping()[level.upper()]
    # Below warnings, libraries log requests and statements whole.
    logging.basicConfig(level=max(number, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("greenroom").setLevel(number)
    logging.captureWarnings(True)


class _Lines(logging.Formatter):
    """A record's `extra` become its fields."""

    converter = staticmethod(time.gmtime)
    default_time_format = "%Y-%m-%dT%H:%M:%S"
    default_msec_format = "%s.%03dZ"

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        when, level = self.formatTime(record), record.levelname.lower()
        message = _clean(record.getMessage().strip())
        fields = {k: _clean(v) for k, v in vars(record).items() if k not in _STANDARD}
        stack = _clean(self.formatException(record.exc_info)) if record.exc_info else ""
        if self._as_json:
            line = {"time": when, "level": level, "logger": record.name, "message": message}
            return json.dumps(line | fields | ({"exception": stack} if stack else {}))
        pairs = "".join(f" {name}={json.dumps(value)}" for name, value in fields.items())
        text = f"{when} {level.upper():7} {message}{pairs}\n{stack}".rstrip()
        return printable(text).replace("\n", "\n    ")  # so that no text can pose as a record


def _clean(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, dict):
        return {str(name): _clean(each) for name, each in value.items()}
    return redact(_known.scrub(str(value)))


def _password_of(url: str) -> str:
    try:
        return unquote(urlsplit(url).password or "")
    except ValueError:
        return ""  # the database refuses this URL without repeating it
