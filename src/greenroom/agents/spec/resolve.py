"""A bundle in one environment, as the `Agent` that a markdown definition also resolves to."""

from greenroom.agents.agent import Agent
from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.kinds import Env
from greenroom.agents.spec.schema import Permissions, Spec
from greenroom.agents.spec.tools import InlineSkill
from greenroom.models.model import Effort, Options
from greenroom.policy.names import canonical
from greenroom.policy.scope import Scope


def resolve(bundle: Bundle, env: Env) -> Agent:
    """`instructions` is the whole system prompt, skills included."""
    spec = bundle.spec
    model = bundle.model(env)
    permissions = spec.permissions or Permissions()
    allowed = None if permissions.tools is None else tuple(map(canonical, permissions.tools))
    skills = bundle.all_skills()
    prompt = [spec.instructions.strip() or describe(bundle), *map(_skill_text, skills)]
    return Agent(
        name=bundle.slug,
        description=describe(bundle),
        instructions="\n\n".join(filter(None, prompt)),
        model=f"{model[0].name}/{model[1]}" if model else None,
        options=Options(
            effort=_effort(spec),
            temperature=spec.llm.at(env).temperature,
            max_output_tokens=spec.execution.max_output_tokens,
            prompt_cache=spec.execution.prompt_cache,
        ),
        scope=Scope(allowed, tuple(map(canonical, permissions.disallowed_tools))),
        mode=permissions.mode,
        max_turns=spec.execution.max_turns if spec.harness else spec.llm.max_steps,
        skills=tuple(skill.name for skill in skills),
    )


def describe(bundle: Bundle) -> str:
    answer = bundle.final_output.strip() and f"The answer: {bundle.final_output.strip()}"
    return "\n".join(filter(None, (bundle.objective.strip(), answer)))


def _effort(spec: Spec) -> Effort | None:
    if spec.execution.effort != "auto":
        return spec.execution.effort
    return "high" if spec.sub_agents or any(case.workspace for case in spec.tests) else None


def _skill_text(skill: InlineSkill) -> str:
    parts = (f"# Skill: {skill.name}", skill.description.strip(), skill.content.strip())
    return "\n\n".join(filter(None, parts))
