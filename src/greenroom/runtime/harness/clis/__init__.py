"""The CLIs that a spec's `harness.id` can name."""

from greenroom.runtime.harness.clis import claude_code, codex, deepseek, hermes

CLIS = {cli.id: cli for cli in (claude_code.CLI, codex.CLI, hermes.CLI, deepseek.CLI)}
