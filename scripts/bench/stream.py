"""Rate, memory and delay of a change stream into all three outputs. Each job checks that every change arrived.

usage: stream.py [--changes N] [--seconds N] [--rate N] [--target ENGINE] [SOURCE]...

SOURCE is sqlite or sqlserver. This script plays the capture job, and Event Hubs is a server on loopback.
"""

import argparse
import base64
import bisect
import hmac
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, ClassVar
from urllib.parse import unquote

from common import BINARY, Database, Site, site

KEY = "a-key-for-the-benchmark"
TABLE = "dbo.Orders"
COLUMNS = "id int NOT NULL, customer int, price money, ordered datetime, status char(1), note nvarchar(100)"
STREAM = ["stream", "--indicator", "Daily"]
COMMITS_A_SECOND = 20

# When something arrived, and the greatest id that had arrived by then.
Arrivals = list[tuple[float, int]]


class Hub(BaseHTTPRequestHandler):
    """Checks each event's signature, partition key and size, as the service does."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    events: ClassVar[list[tuple[float, bytes]]] = []

    def is_signed(self) -> bool:
        parts = dict(part.split("=", 1) for part in self.headers["Authorization"].split(" ", 1)[1].split("&"))
        signature = hmac.digest(KEY.encode(), f"{parts['sr']}\n{parts['se']}".encode(), "sha256")
        return base64.b64decode(unquote(parts["sig"])) == signature and int(parts["se"]) > time.time()

    def do_POST(self) -> None:
        body, properties = self.rfile.read(int(self.headers["Content-Length"])), self.headers["BrokerProperties"]
        refusals = {
            401: not self.is_signed(),
            404: not self.path.startswith("/changes/messages"),
            413: len(body) + len(properties) > 1 << 20,
            400: json.loads(properties)["PartitionKey"] != TABLE,
        }
        status = next((status for status, applies in refusals.items() if applies), 201)
        if status == 201:
            self.events.append((time.time(), body))
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


def capture(database: Database) -> None:
    """The table, and CDC's tables for it."""
    head = '"__$start_lsn" binary(10), "__$end_lsn" binary(10), "__$seqval" binary(10), "__$operation" int'
    tables = {
        TABLE: f"{COLUMNS}, PRIMARY KEY (id)",
        "dbo.numbers": "n int PRIMARY KEY",
        "cdc.dbo_Orders_CT": f'{head}, "__$update_mask" varbinary(128), {COLUMNS}, "__$command_id" int',
        "cdc.lsn_time_mapping": "start_lsn binary(10) PRIMARY KEY, tran_end_time datetime",
        "cdc.change_tables": "object_id int, source_object_id int, capture_instance nvarchar(128), "
        "start_lsn binary(10), create_date datetime",
    }
    on_server = database.engine == "sqlserver"
    if on_server:
        database.execute("CREATE SCHEMA cdc")
    for table, columns in tables.items():
        database.execute(f"CREATE TABLE {database.name(table)} ({columns})")
    order = '"__$start_lsn", "__$command_id", "__$seqval", "__$operation"'
    database.execute(f"CREATE UNIQUE INDEX in_order ON {database.name('cdc.dbo_Orders_CT')} ({order})")
    database.execute(f"INSERT INTO {database.name('dbo.numbers')} VALUES " + ", ".join(f"({n})" for n in range(1000)))
    instance = f"1, {f'OBJECT_ID({TABLE!r})' if on_server else 'NULL'}, 'dbo_Orders', {lsn(database, 1)}, NULL"
    database.execute(f"INSERT INTO {database.name('cdc.change_tables')} VALUES ({instance})")


def lsn(database: Database, number: int) -> str:
    return f"0x{number:020X}" if database.engine == "sqlserver" else f"x'{number:020X}'"


def commit(database: Database, first: int, last: int) -> None:
    """Records one transaction that inserted these ids."""
    at, changes = lsn(database, last), database.name("cdc.dbo_Orders_CT")
    mask, now = ("0x3F", "GETDATE()") if database.engine == "sqlserver" else ("x'3F'", "datetime('now', 'localtime')")
    database.execute("BEGIN TRANSACTION")
    for start in range(first, last + 1, 1000):
        database.execute(
            f"""INSERT INTO {changes} SELECT {at}, NULL, {at}, 2, {mask}, {start} + n, n, n * 1.25,
            '2024-05-06 07:08:09', 'N', 'an order of the usual kind', {start} + n
            FROM {database.name("dbo.numbers")} WHERE n <= {last - start}"""
        )
    database.execute(f"INSERT INTO {database.name('cdc.lsn_time_mapping')} VALUES ({at}, {now})")
    database.execute("COMMIT")


@contextmanager
def streamed(source: str, target: str) -> Iterator[Site]:
    """A site whose table has had its first pass."""
    Hub.events.clear()
    with site(source, target) as made:
        capture(made.source)
        made.control(TABLE, "CDC", {"eventFiles": True, "eventHub": "changes"})
        made.measure([*STREAM, "--once"])
        yield made


def checked(name: str, bodies: Iterable[tuple[float, bytes]], changes: int) -> Arrivals:
    arrivals: Arrivals = []
    ids: list[int] = []
    for moment, body in bodies:
        ids += [event["id"] for event in json.loads(body)]
        arrivals.append((moment, ids[-1]))
    if ids != list(range(1, changes + 1)):
        sys.exit(f"the {name} got {len(ids)} changes, not 1 to {changes} in order")
    return arrivals


def delivered(made: Site, changes: int) -> dict[str, Arrivals]:
    if made.target.count(TABLE) != changes:
        sys.exit(f"the target has {made.target.count(TABLE)} rows, not {changes}")
    # A file's status changes last when it gets its name.
    files = ((file.stat().st_ctime, file.read_bytes()) for file in sorted(made.folder.rglob("*.events.json")))
    return {"files": checked("files", files, changes), "hub": checked("hub", Hub.events, changes)}


def drain(source: str, target: str, changes: int, size: int) -> None:
    with streamed(source, target) as made:
        for first in range(1, changes + 1, size):
            commit(made.source, first, min(first + size - 1, changes))
        took = made.measure([*STREAM, "--once"])
        delivered(made, changes)
    print(
        f"{source} to {target}, {changes} changes in commits of {size}: {took} {changes / took.seconds:8.0f} a second"
    )


def live(source: str, target: str, rate: int, seconds: int) -> None:
    ends = [rate * tick // COMMITS_A_SECOND for tick in range(seconds * COMMITS_A_SECOND + 1)]
    committed: Arrivals = []
    seen: Arrivals = []
    with streamed(source, target) as made:

        def write() -> None:
            start = time.time() + 1
            for tick, (before, last) in enumerate(zip(ends, ends[1:], strict=False)):
                time.sleep(max(0.0, start + tick / COMMITS_A_SECOND - time.time()))
                commit(made.source, before + 1, last)
                committed.append((time.time(), last))

        writer = threading.Thread(target=write)
        with subprocess.Popen([BINARY, *STREAM], env=made.environment(), stdout=subprocess.DEVNULL) as process:
            writer.start()
            deadline = time.time() + 10 * seconds + 60
            while (not seen or seen[-1][1] < ends[-1]) and process.poll() is None and time.time() < deadline:
                latest = made.target.execute(f"SELECT MAX(id) FROM {made.target.name(TABLE)}")[0][0]
                seen.append((time.time(), latest or 0))
                time.sleep(0.01)
            writer.join()
            time.sleep(2)
            process.terminate()
        outputs = {"target": seen} | delivered(made, ends[-1])
    actual = (ends[-1] - ends[1]) / (committed[-1][0] - committed[0][0])
    for name, arrivals in outputs.items():
        reached = [latest for _, latest in arrivals]
        delays = sorted(arrivals[bisect.bisect_left(reached, last)][0] - moment for moment, last in committed)
        median, most, worst = (delays[(len(delays) - 1) * share // 100] for share in (50, 99, 100))
        print(
            f"{source} at {actual:.0f} a second, {name:6}: median {median:.2f} s, 99% {most:.2f} s, worst {worst:.2f} s"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", type=int, default=100_000)
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--rate", type=int, default=3850)
    parser.add_argument("--target", default="sqlite", choices=["sqlite", "postgres", "sqlserver"])
    parser.add_argument("sources", nargs="*", default=["sqlite"])
    arguments = parser.parse_args()
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{hub.server_port}/"
        os.environ["LAKELIFT_EVENT_HUBS"] = f"Endpoint={endpoint};SharedAccessKeyName=send;SharedAccessKey={KEY}"
        for source in arguments.sources:
            for size in (100, arguments.changes):
                drain(source, arguments.target, arguments.changes, size)
            live(source, arguments.target, arguments.rate, arguments.seconds)


if __name__ == "__main__":
    main()
