"""One tick of a `cron` trigger, at a worker."""

from functools import partial

from greenroom.platform.core.platform import Platform
from greenroom.platform.storage.database import outlasting_outages
from greenroom.platform.triggers import schedules


class Tick:
    """Stands among a worker's kinds of work, beside the `Assignment`s."""

    @staticmethod
    async def perform(platform: Platform, work_id: str, worker: str) -> None:
        await outlasting_outages(partial(schedules.tick, platform, work_id))

    @staticmethod
    async def end(platform: Platform, work_id: str, fault: str) -> None:
        await outlasting_outages(partial(schedules.skip, platform, work_id, "refused", fault))
