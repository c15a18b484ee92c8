"""All use of DBOS, which keeps the queues in the platform's database and hands work to workers.

It stores only ids. A workflow has no steps, because what its work has done is in our own tables.
"""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from greenroom.errors import GreenroomError
from greenroom.platform.storage.database import FROZEN_S, OUTAGE, announce, begin, open_engine

# DBOS reads this when it is imported, and would then connect to its maker's service.
os.environ.pop("DBOS__CLOUD", None)

from dbos import DBOS, DBOSClient, EnqueueOptions
from dbos import error as dbos_errors

QUEUES = ("test", "job", "msg", "cron")
MAX_RECOVERIES = 10  # so that work which kills its worker does not do so for ever
# Stored with each workflow. Under other names, what an earlier release queued would never run.
_APPLICATION, _VERSION, _WORKFLOW = "greenroom", "1", "work"
_ACTIVE = ("ENQUEUED", "PENDING")
_ENDED = ("SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED")
_MESSAGES_AT_ONCE = 32  # They only wait, and a silent receiver must not hold up the others.
_MIGRATION_S = 300  # longer than PgBouncer lets DBOS wait for a second connection
_TRY_MIGRATION_LOCK = f"SELECT pg_try_advisory_xact_lock({int.from_bytes(b'queues')})"

_perform: Callable[[str], Coroutine[Any, Any, None]]


@DBOS.workflow(name=_WORKFLOW, max_recovery_attempts=MAX_RECOVERIES)
async def _work(work_id: str) -> None:
    await _perform(work_id)


def queue_of(work_id: str) -> str:
    return work_id.partition("_")[0]


def migrate_queues(engine: sa.Engine) -> None:
    try:
        with _migrating(engine) as url:
            DBOS.migrate(url.render_as_string(hide_password=False))
    except dbos_errors.DBOSException as error:
        raise GreenroomError(f"Cannot set up the queues: {error}") from None
    except sa.exc.ProgrammingError as error:
        raise GreenroomError(
            f"Cannot set up the queues: {error.orig}. They are in the schema `dbos`, which the "
            "database's role must own or be allowed to create."
        ) from None


@contextmanager
def _migrating(engine: sa.Engine) -> Iterator[sa.URL]:
    """Keeps other starting processes out, which DBOS's own lock cannot do behind a pooler."""
    if engine.dialect.name != "postgresql":
        yield engine.url
        return
    from greenroom.platform.storage import pooler

    # DBOS builds an index only once every older snapshot is gone. A statement that waited for
    # the lock would keep one, and so would a last statement with parameters.
    while True:
        with engine.connect() as db:
            begin(db, writing=True, frozen_s=_MIGRATION_S)
            if db.exec_driver_sql(_TRY_MIGRATION_LOCK).scalar():
                yield pooler.for_migration(engine.url)
                return
        time.sleep(0.1)


def enqueue(db: sa.Connection, work_id: str, delay_s: float = 0) -> None:
    """Queues work when this transaction commits. An id that DBOS already has is left alone."""
    options = EnqueueOptions(
        workflow_name=_WORKFLOW,
        app_version=_VERSION,
        queue_name=queue_of(work_id),
        workflow_id=work_id,
    )
    if delay_s:
        options["delay_seconds"] = delay_s
    _client(db.engine).enqueue_in_transaction(db, options, work_id)
    announce(db)


@asynccontextmanager
async def taking_work(
    url: sa.URL, worker: str, at_once: int, perform: Callable[[str], Coroutine[Any, Any, None]]
) -> AsyncIterator[None]:
    """Runs DBOS, which calls `perform` on a loop of its own. What is cut short is recovered."""
    global _perform
    _perform, engine, launched = perform, open_engine(url), False

    @sa.event.listens_for(engine, "handle_error")
    def give_up(context: sa.engine.ExceptionContext) -> None:
        # DBOS retries a lost connection for ever, on threads that the process waits for. So
        # while it starts or stops, it gets an error that it does not retry.
        if not launched and isinstance(context.sqlalchemy_exception, OUTAGE):
            raise sa.exc.InterfaceError(None, None, OSError(str(context.original_exception)))

    def launch() -> None:
        for queue in QUEUES:  # first, as a running DBOS looks for new queues only once a second
            most = _MESSAGES_AT_ONCE if queue == "msg" else at_once
            _client(engine).register_queue(queue, worker_concurrency=most)
        DBOS(
            config={
                "name": _APPLICATION,
                "application_version": _VERSION,
                "executor_id": worker,
                "system_database_engine": engine,
                "run_migrations": False,
                "log_level": "WARNING",
                "enable_otlp": False,
                # No workflow waits for a message. The interval only bounds how long a stop takes.
                "use_listen_notify": False,
                "notification_listener_polling_interval_sec": 0.05,
            }
        )
        DBOS.launch()

    if engine.dialect.name == "postgresql":
        sa.event.listen(engine, "begin", _end_if_frozen)
    try:
        await asyncio.to_thread(launch)
        launched = True
        yield
    finally:
        launched = False
        await asyncio.to_thread(DBOS.destroy)
        engine.dispose()


def wake() -> None:
    """Makes this process look at the queues now, and not within the second."""
    for queue in QUEUES:
        DBOS.wake_queue(queue)


@dataclass(frozen=True)
class Survey:
    ids: set[str]  # of all workflows but the delayed ones
    waiting: set[str]  # those that no worker has
    workers: set[str]  # that have one, dead or alive
    ended: dict[str, str]  # each with what to say if its work is still unfinished


def survey() -> Survey:
    listed = DBOS.list_workflows(status=[*_ACTIVE, *_ENDED], load_input=False, load_output=False)
    return Survey(
        ids={w.workflow_id for w in listed},
        waiting={w.workflow_id for w in listed if w.status == "ENQUEUED"},
        workers={w.executor_id for w in listed if w.status == "PENDING" and w.executor_id},
        ended={w.workflow_id: _why(w.status) for w in listed if w.status not in _ACTIVE},
    )


def recover(workers: Collection[str]) -> None:
    DBOS.recover_workflows(list(workers))


def forget(work_ids: Collection[str]) -> None:
    DBOS.delete_workflows(list(work_ids))


def _why(status: str) -> str:
    if status == "MAX_RECOVERY_ATTEMPTS_EXCEEDED":
        return f"Its worker stopped more than {MAX_RECOVERIES} times."
    return "Greenroom failed. The worker's log has the cause."


def _client(engine: sa.Engine) -> DBOSClient:
    return DBOSClient(system_database_engine=engine, application_name=_APPLICATION, lazy=True)


def _end_if_frozen(db: sa.Connection) -> None:
    """Limits one transaction of DBOS, and not its session, which a pooler gives to others."""
    if db.get_execution_options().get("isolation_level") != "AUTOCOMMIT":
        db.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = '{FROZEN_S}s'")


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Filters DBOS's log.

    An outage needs no stack, and DBOS has no schedules whose polls could matter.
    """
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, dbos_errors.DBOSNonExistentWorkflowError):
        return False  # its work had ended, and it was forgotten just as a worker took it
    if "to verify existence" in record.getMessage():
        return False  # of the database that we are in, by way of one that a pooler may not have
    if isinstance(error, OUTAGE):
        record.msg, record.args, record.exc_info = f"{record.getMessage()} {error}", (), None
    return record.module != "_scheduler"


DBOS.logger.addHandler(logging.NullHandler())  # or DBOS adds its own, with its own format
DBOS.logger.addFilter(_is_worth_logging)
