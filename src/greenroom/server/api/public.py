"""The routes that need no key."""

from functools import cache
from typing import Any

from fastapi import APIRouter, Request, Response

from greenroom.agents.spec.schema import json_schema
from greenroom.models.encoding import encode

router = APIRouter(tags=["open"])


@router.get("/health")
async def health(request: Request) -> dict[str, str]:
    return {"status": "ok", "version": request.app.version}


@router.get("/spec/schema", response_model=dict[str, Any])
async def spec_schema() -> Response:
    return Response(_encoded_schema(), media_type="application/json")


@cache
def _encoded_schema() -> bytes:
    """Encodes the spec's schema once, since it is slow to make and anyone may ask for it."""
    return encode(json_schema())
