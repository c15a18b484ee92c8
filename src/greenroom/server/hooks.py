"""The addresses of webhook triggers. A signature stands in place of a key."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from greenroom.agents.spec.kinds import ENVS, Env
from greenroom.platform.triggers.deliveries import Arrival
from greenroom.platform.triggers.webhooks import hook_path, receive
from greenroom.server.auth import address_of

router = APIRouter(include_in_schema=False)


def _listen(env: Env) -> None:
    @router.post(hook_path("{slug}", env, "{name}"))
    async def hook(request: Request, slug: str, name: str) -> Response:
        came = Arrival(slug, env, name, "webhook")
        platform, address = request.app.state.platform, address_of(request)
        receipt = await receive(platform, came, address, request.headers, request.body)
        if receipt.challenge is not None:
            return JSONResponse({"challenge": receipt.challenge})
        return JSONResponse({"job": receipt.job}, 202 if receipt.job else 200)


for _env in ENVS:
    _listen(_env)
