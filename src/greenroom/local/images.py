"""The images of a prompt: copied, dropped on the terminal, or named after an `@`."""

import asyncio
import base64
import hashlib
import io
import json
import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from urllib.parse import unquote

from greenroom.errors import GreenroomError
from greenroom.local.hooks.agent_hooks import AgentHooks
from greenroom.local.hooks.tool_use import ToolUse
from greenroom.models.messages import Image, ToolCall, UserMessage
from greenroom.policy.actions import Allow
from greenroom.runtime.events import Notice
from greenroom.runtime.running import RunningAgent
from greenroom.text import escaped_line
from greenroom.tools.tool import ToolError
from greenroom.tools.workspace.files import ReadFile

MOST_BYTES = 20_000_000  # It is scaled to fit each provider when it is sent.
MOST_NAMED = 20
_CLIPBOARD_S = 5
_SUFFIX = r"\.(?i:png|jpe?g|gif|webp)"
_MENTION = re.compile(
    rf'(?<!\S)@(?:"([^"\n\0]{{1,1000}}{_SUFFIX})"|([^\s\0:]{{1,1000}}{_SUFFIX})(?=[.,;:!?)]*(?!\S)))'
)
_FILE_URL = re.compile("file://[^/]*(.*)")
_LABEL = re.compile(r"\[image #[0-9a-f]{6}\b")


class HeldImages(dict[str, Image]):
    """Holds pasted images by the labels that stand for them in a prompt."""

    def hold(self, data: bytes, name: str = "") -> str:
        """Returns a label made of the content, so that a recalled one never means another image."""
        source = f": {escaped_line(name)}" if name else ""
        label = f"[image #{_digest(data)}{source}]"
        self[label] = _image(data, name or "The clipboard's image")
        return label

    def hold_dropped(self, pasted: str) -> list[str]:
        """Returns a label for each file, if the paste is the paths of images and nothing else."""
        labels = []
        for path in _dropped(pasted.strip()):
            try:
                with open(path, "rb") as file:
                    labels.append(self.hold(file.read(MOST_BYTES + 1), path))
            except OSError as error:
                raise GreenroomError(f"Cannot read {path}: {error.strerror}.") from None
        return labels

    async def hold_copied(self) -> str | None:
        """Returns a label for the clipboard's image, if it holds one."""
        try:
            async with asyncio.timeout(_CLIPBOARD_S):
                data = await asyncio.to_thread(_copied)
        except NotImplementedError:
            raise GreenroomError(
                "Pasting an image needs wl-paste or xclip. Install one, or drop the file here."
            ) from None
        except OSError as error:
            raise GreenroomError(
                f"Cannot read the clipboard: {str(error) or 'it does not answer'}"
            ) from None
        return self.hold(data) if data else None

    def hold_again(self, text: str, images: Iterable[Image]) -> None:
        """Holds the images of an earlier prompt by the labels in its text."""
        for image in images:
            _, data = image.embedded() or ("", "")
            label = re.search(rf"\[image #{_digest(base64.b64decode(data))}.*?\]", text)
            if label and not text.startswith(tuple(self), label.start()):
                self[label[0]] = image

    def message(self, text: str) -> UserMessage:
        """Makes a message of the text and of the images whose labels it has, in their order."""
        labels = sorted((label for label in self if label in text), key=text.index)
        return UserMessage((*UserMessage.of(text).parts, *(self[label] for label in labels)))

    def lacks_some(self, text: str) -> bool:
        """Says whether the text has a label from before this program started."""
        return any(not text.startswith(tuple(self), m.start()) for m in _LABEL.finditer(text))


async def with_named_images(
    message: UserMessage, agent: RunningAgent, hooks: AgentHooks
) -> UserMessage:
    """Adds the images that it names after an `@`, where the agent may read them without asking."""
    names = list(dict.fromkeys(m[1] or m[2] for m in _MENTION.finditer(message.text)))
    images = []
    for name in names[:MOST_NAMED]:
        try:
            images.append(await _read_as(agent, hooks, name))
        except (GreenroomError, ToolError, OSError) as error:
            cause = (
                f"Cannot read {name}: {error.strerror}." if isinstance(error, OSError) else error
            )
            agent.thread.emit(Notice(f"{cause} The model gets only its name."))
    if names[MOST_NAMED:]:
        agent.thread.emit(Notice(f"Only the first {MOST_NAMED} named images are attached."))
    return replace(message, parts=(*message.parts, *images))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:6]


async def _read_as(agent: RunningAgent, hooks: AgentHooks, name: str) -> Image:
    """Reads an image past the guards and rules that the agent's own `ReadFile` would meet."""
    reader, arguments = ReadFile(agent.workspace), {"path": name}
    call = ToolCall("mention", reader.name, json.dumps(arguments))
    use = ToolUse.of(call, reader, arguments, agent.rights)
    guards = await hooks.fire_on("PreToolUse", use)
    if guards.blocked is not None or guards.permission == "ask" or guards.new_input is not None:
        raise GreenroomError(f"A hook guards {name}.")
    if not isinstance(await agent.rights.check(reader.name, use.action), Allow):
        raise GreenroomError(f"{name} is not among the files that the agent may read.")
    return _image(await agent.workspace.read_part(reader.locate(name), MOST_BYTES + 1), name)


def _image(data: bytes, name: str) -> Image:
    from PIL import Image as Pillow

    if len(data) > MOST_BYTES:
        raise GreenroomError(f"{name} is over {MOST_BYTES // 10**6} MB. Scale a copy down.")
    try:
        kind = Pillow.open(io.BytesIO(data), formats=("PNG", "JPEG", "GIF", "WEBP")).format
    except Pillow.DecompressionBombError:
        raise GreenroomError(f"{name} has too many pixels. Scale a copy down.") from None
    except (OSError, ValueError):
        raise GreenroomError(f"{name} is not a PNG, JPEG, GIF or WebP image.") from None
    return Image.of(f"image/{kind}".lower(), base64.b64encode(data).decode())


def _dropped(text: str) -> list[str]:
    """Terminals write dropped files bare, quoted, escaped, or as `file:` addresses."""
    if len(text) > 4096 * MOST_NAMED or not re.search(rf"{_SUFFIX}['\"]?\Z", text):
        return []
    readings = [text.splitlines()]
    with suppress(ValueError):
        readings.append(shlex.split(text))
    for words in readings:
        paths = [
            unquote(url[1]) if (url := _FILE_URL.match(word)) else os.path.expanduser(word)
            for word in words
        ]
        if all(re.fullmatch(f"/.+{_SUFFIX}", path) and os.path.isfile(path) for path in paths):
            return paths
    return []


def _copied() -> bytes | None:
    from PIL import Image as Pillow
    from PIL import ImageGrab, UnidentifiedImageError

    try:
        picture = ImageGrab.grabclipboard()
    except UnidentifiedImageError:  # It holds text.
        return None
    except Pillow.DecompressionBombError:
        raise GreenroomError("The clipboard's image has too many pixels.") from None
    if not isinstance(picture, Pillow.Image):
        return None
    picture.save(file := io.BytesIO(), "PNG", compress_level=3)
    return file.getvalue()
