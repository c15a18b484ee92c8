"""`.well-known/agent-card.json`: one card that clients of both versions can read."""

from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.types import a2a_pb2 as a2a

from greenroom.server.auth import origin_of
from greenroom.server.gateway.exchange import Exchange, introduce

VERSIONS = ("1.0", "0.3")


async def handle(exchange: Exchange) -> None:
    live = await exchange.live()
    bundle, (name, description) = live.bundle, introduce(live)
    path = exchange.request.url.path.rpartition("/.well-known/")[0]
    address = origin_of(exchange.actor.platform, exchange.request) + path
    bearer = a2a.HTTPAuthSecurityScheme(scheme="bearer", description="A Greenroom key")
    card = a2a.AgentCard(
        name=name,
        description=description,
        version=str(live.version),
        supported_interfaces=[
            a2a.AgentInterface(url=f"{address}/a2a", protocol_binding="JSONRPC", protocol_version=v)
            for v in VERSIONS
        ],
        capabilities=a2a.AgentCapabilities(streaming=True, push_notifications=False),
        security_schemes={"key": a2a.SecurityScheme(http_auth_security_scheme=bearer)},
        security_requirements=[a2a.SecurityRequirement(schemes={"key": a2a.StringList()})],
        default_input_modes=["text/plain", "application/json", "*/*"],
        default_output_modes=["text/plain"],
        skills=[
            a2a.AgentSkill(
                id=bundle.slug, name=name, description=description, tags=[bundle.spec.kind]
            )
        ],
    )
    await exchange.response.json(agent_card_to_dict(card))
