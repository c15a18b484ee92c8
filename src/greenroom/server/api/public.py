"""The routes that need no key."""

from typing import Any

from fastapi import APIRouter, Request

from greenroom.agents.spec.schema import json_schema

router = APIRouter(tags=["open"])


@router.get("/health")
async def health(request: Request) -> dict[str, str]:
    return {"status": "ok", "version": request.app.version}


@router.get("/spec/schema")
async def spec_schema() -> dict[str, Any]:
    return json_schema()
