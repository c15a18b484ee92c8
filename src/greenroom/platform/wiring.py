"""Builds a `Platform` from its parts, and runs its background tasks while it is open."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from typing import Any

from greenroom.platform.agents.dashboard import DASHBOARD, report_for
from greenroom.platform.config import Config
from greenroom.platform.core.operations import Actor
from greenroom.platform.core.platform import Platform
from greenroom.platform.core.settings import company_dlp
from greenroom.platform.maintenance.retention import keep_sweeping
from greenroom.platform.maintenance.startup import prepare
from greenroom.platform.metering.limiter import Limiter
from greenroom.platform.metering.meter import Meter
from greenroom.platform.registry.credentials import StoredVault
from greenroom.platform.releases.canary_watch import keep_watching_canaries
from greenroom.platform.runs import event_log
from greenroom.platform.runs.memory import StoredNotes
from greenroom.platform.scoring import Scorer
from greenroom.platform.storage.batches import Batches
from greenroom.platform.storage.cache import Cache
from greenroom.platform.storage.database import Database
from greenroom.platform.storage.files import StoredFiles
from greenroom.platform.telemetry.observer import Observer
from greenroom.platform.work.worker import Worker, keep_expiring_approvals
from greenroom.runtime.served.runner import Runner
from greenroom.runtime.services import Access


@asynccontextmanager
async def open_platform(config: Config) -> AsyncIterator[Platform]:
    """Migrates the database and opens the platform. Closing it writes what is still unrecorded."""
    async with AsyncExitStack() as stack:
        observer = Observer()
        stack.push_async_callback(observer.aclose)
        database = Database(config.database)
        stack.push_async_callback(database.aclose)
        cipher, admin_key, first = await asyncio.to_thread(prepare, config, database.engine)
        cache = Cache(database)
        limiter = Limiter(database, cache, config.clock)
        meter = Meter(database, limiter)
        stack.push_async_callback(meter.flush)
        await stack.enter_async_context(_in_background(cache.follow_changes(cipher)))
        await stack.enter_async_context(_in_background(meter.keep_flushing()))
        write_logs = partial(event_log.write_short_logs, cipher)
        short_logs = Batches(database, write_logs, "event log", event_log.SHORT_LOGS_ROOM)
        stack.push_async_callback(short_logs.flush)
        writing_logs = short_logs.keep_flushing(event_log.SHORT_LOGS_DELAY_S)
        await stack.enter_async_context(_in_background(writing_logs))
        gauge = observer.metrics.gauge
        gauge("runs_unrecorded", "Runs that wait to be written.", lambda: meter.backlog)
        gauge("database_up", "1 while the database answers.", lambda: cache.database_answers)
        runner = Runner(
            StoredVault(cache, cipher),
            allow_hosts=config.allow_hosts,
            limits=config.limits,
            memory=partial(StoredNotes, database),
            access_of=lambda agent: Access(
                StoredVault(cache, cipher, agent),
                lambda kind, slug: report_for(Actor(platform, DASHBOARD), agent, kind, slug),
            ),
            dlp=partial(company_dlp, cache, cipher),
            open_budget=limiter.open_budget,
            files=StoredFiles(database),
            cache=config.data_dir.absolute() / "cache",
        )
        scorer = Scorer(runner, meter, observer.metrics)
        meter.on_finished = scorer.offer
        gauge("runs_unscored", "Runs that wait for their monitors.", lambda: scorer.backlog)
        platform: Platform = Platform(
            config,
            database,
            cipher,
            cache,
            meter,
            short_logs,
            limiter,
            observer,
            runner,
            admin_key,
            first,
        )
        async with (
            runner,
            aclosing(scorer),
            _in_background(keep_sweeping(database, runner.knowledge)),
            _in_background(keep_watching_canaries(platform)),
        ):
            yield platform


@asynccontextmanager
async def working(platform: Platform) -> AsyncIterator[Worker]:
    """Takes test runs and jobs from the queues, unless the config leaves them to other workers."""
    worker = Worker(platform)
    if not platform.config.works:
        yield worker
        return
    running = asyncio.create_task(worker.run())
    try:
        async with (
            _in_background(keep_expiring_approvals(platform)),
            _in_background(platform.database.keep_listening()),
        ):
            yield worker
    finally:
        worker.stopping.set()
        await running


@asynccontextmanager
async def _in_background(coroutine: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(coroutine)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
