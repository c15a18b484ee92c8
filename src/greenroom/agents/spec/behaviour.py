"""What of a bundle can change how its agent behaves, apart from what is only said about it."""

import hashlib
import json
from typing import Any

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.fields import Section
from greenroom.agents.spec.kinds import ENVS
from greenroom.models.connection import Connection

# Servers store the digests. To change what goes into one, add a migration that makes them again.
_BESIDE_THE_AGENT = {"tests", "judge", "live_writes", "monitors", "channels", "cors", "notify"}


def behaviours(bundle: Bundle) -> dict[str, str]:
    """Returns a digest for each agent of a bundle, which only an edit that can matter changes."""
    digests: dict[str, str] = {}
    for each in bundle.walk():
        spec = _set_in(each.spec, _BESIDE_THE_AGENT)
        # An agent with no instructions is given its description in their place.
        spec["instructions"] = each.spec.instructions.strip() or _description(each)
        content = [
            spec,
            *(
                {n: _set_in(e) for n, e in of.items()}
                for of in (each.skills, each.mcps, each.plugins)
            ),
            [[_unpriced(on), model] for env in ENVS for on, model in each.models(env)],
            {slug: [digests[slug], _description(sub)] for slug, sub in each.sub_agents.items()},
        ]
        digests[each.slug] = hashlib.sha256(
            json.dumps(content, sort_keys=True).encode()
        ).hexdigest()
    return digests


def _set_in(section: Section, leaving: set[str] | None = None) -> dict[str, Any]:
    """Returns the fields of a section that affect how the agent behaves.

    To write a default out is no edit, and neither is a tool's stub, which only tests use.
    """
    fields = section.model_dump(mode="json", exclude_defaults=True, exclude=leaving)
    for tool in fields.get("tools", ()):
        tool.pop("stub", None)
    return fields


def _description(bundle: Bundle) -> list[str]:
    return [bundle.objective.strip(), bundle.final_output.strip()]


def _unpriced(connection: Connection) -> dict[str, Any]:
    return {key: value for key, value in connection.document().items() if "price" not in key}
