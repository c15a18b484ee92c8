from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Skill:
    """Instructions that an agent loads on demand, in the Agent Skills format."""

    name: str
    description: str = ""
    body: str = ""
    folder: Path | None = None  # holds the files that the body refers to
    allowed_tools: tuple[str, ...] = ()  # rules granted to the agent that invokes it
    model_invocable: bool = True
    trusted: bool = True  # False turns off `allowed_tools` and the body's shell blocks
