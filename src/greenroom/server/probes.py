"""What a load balancer and Prometheus ask of a process."""

import hmac

from fastapi import APIRouter, Request, Response

from greenroom.platform.core.platform import Platform
from greenroom.platform.errors import Unavailable
from greenroom.platform.identity.keys import digest_of
from greenroom.platform.telemetry.metrics import CONTENT_TYPE
from greenroom.server.auth import bearer_of, checked, token_of

router = APIRouter(tags=["operations"])


@router.get("/api/ready")
async def ready(request: Request, need_database: bool = True) -> dict[str, str]:
    """Answers 503 while this process should get no new calls. It needs no key or query."""
    platform: Platform = request.app.state.platform
    if request.app.state.is_stopping():
        raise Unavailable("This process is stopping.")
    if need_database and not platform.cache.database_answers:
        raise Unavailable("The database does not answer.")
    platform.cipher.key(platform.cipher.fingerprint)
    return {"status": "ready"}


@router.get("/metrics", include_in_schema=False)
async def metrics(request: Request) -> Response:
    platform: Platform = request.app.state.platform
    own, given = platform.config.metrics_token, token_of(request.headers)

    async def check() -> None:
        if not (own and hmac.compare_digest(digest_of(own), digest_of(given))):
            (await bearer_of(platform, given)).caller.require("admin", "read the metrics")

    await checked(request, given, check)
    return Response(platform.observer.metrics.render(), media_type=CONTENT_TYPE)
