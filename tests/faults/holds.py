"""Ways to stop a worker at an exact point from outside: in its database, and in front of Gitea."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import sqlalchemy as sa

from tests.faults.cluster import eventually

_LOCK = 15_000
_WAIT = f"""
CREATE OR REPLACE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF TG_ARGV[0]::int = (
        SELECT count(*) FROM event_log_records
        WHERE log = NEW.log AND number < NEW.number AND kind = 'usage'
    ) THEN PERFORM pg_advisory_xact_lock_shared({_LOCK}); END IF;
    RETURN NULL;
END $$
"""
_WAITING = sa.text(f"SELECT 1 FROM pg_locks WHERE objid = {_LOCK} AND NOT granted")


@contextmanager
def holding_record(cluster, kind, answers, *, stored):
    """Holds the write of a job's first record of a kind, after so many answers of the model.

    With `stored` its COMMIT is held, which goes through whatever becomes of the worker. Otherwise
    its INSERT is, which a dead worker never commits. Gives a function that waits for the write.
    """
    with cluster.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
        db.exec_driver_sql(_WAIT)
        db.exec_driver_sql(f"SELECT pg_advisory_lock({_LOCK})")
        db.exec_driver_sql(
            f"CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON event_log_records"
            f" INITIALLY {'DEFERRED' if stored else 'IMMEDIATE'} FOR EACH ROW"
            f" WHEN (NEW.kind = '{kind}') EXECUTE FUNCTION hold({answers})"
        )
        yield lambda: eventually(lambda: cluster.sql(_WAITING))
        db.exec_driver_sql(f"SELECT pg_advisory_unlock({_LOCK})")
        db.exec_driver_sql("DROP TRIGGER hold ON event_log_records")  # after that transaction


class Hold:
    """Keeps the first who passes until it is released."""

    def __init__(self):
        self._reached, self.released = threading.Event(), threading.Event()

    def take(self):
        """Says whether the caller is the first."""
        first = not self._reached.is_set()
        self._reached.set()
        return first

    def wait(self):
        eventually(self._reached.is_set)


class Relay(socketserver.ThreadingTCPServer):
    """Passes git's requests on to a port on loopback, and notes each push that is accepted."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.far_port = port
        self.host = f"127.0.0.1:{self.server_address[1]}"
        self.answers = []  # all that the server has said, by connection
        self.held = None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05]).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    @contextmanager
    def holding(self, marker, after_bytes=0):
        """Holds a connection where `marker` comes, in either direction, and then cuts it."""
        self.held = marker, after_bytes, (hold := Hold())
        try:
            yield hold.wait
        finally:
            hold.released.set()

    def times_said(self, text):
        return sum(said.count(text.encode()) for said in self.answers)


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.answers.append(said := bytearray())
        with socket.create_connection(("127.0.0.1", self.server.far_port)) as far:
            back = threading.Thread(target=self._copy, args=[far, self.request, said], daemon=True)
            back.start()
            self._copy(self.request, far, bytearray())
            back.join()

    def _copy(self, source, sink, passed):
        with suppress(OSError):
            while data := source.recv(8192):
                passed += data
                if self.server.held:
                    marker, after_bytes, hold = self.server.held
                    if 0 <= passed.find(marker) <= len(passed) - after_bytes and hold.take():
                        hold.released.wait()
                        break
                sink.sendall(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
