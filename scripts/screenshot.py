"""Makes docs/images/terminal.svg from a real session on a scripted model.

Run it from the repository's root: python -m scripts.screenshot
"""

import argparse
import asyncio
import re
from pathlib import Path

from benchmarks.measure import clean_folder
from greenroom.tui.state import clock
from tests.support.model_server import ModelServer
from tests.support.subagent_scene import play_scene, set_stage
from tests.support.terminal import DARK, LIGHT, terminal


async def photograph(home, size, theme):
    clock.now = lambda: 0.0  # The same picture every time.
    with ModelServer() as server:
        async with terminal(set_stage(home, server).path, size) as ui:
            await play_scene(ui)
            # Rich links to a font on the web. The picture should need nothing.
            svg = re.sub(r"@font-face \{.*?\}\s*", "", ui.svg(theme), flags=re.DOTALL)
            return svg.replace("Fira Code,", "Menlo, DejaVu Sans Mono,")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default="docs/images/terminal.svg")
    parser.add_argument("--size", nargs=2, type=int, default=(132, 40), metavar=("COLUMNS", "ROWS"))
    parser.add_argument("--light", action="store_true")
    arguments = parser.parse_args()
    theme = LIGHT if arguments.light else DARK
    with clean_folder():
        svg = asyncio.run(photograph(Path.home().resolve(), tuple(arguments.size), theme))
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    arguments.output.write_text(svg, encoding="utf-8")


if __name__ == "__main__":
    main()
