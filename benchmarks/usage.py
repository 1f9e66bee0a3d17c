"""CPU and memory by process, and what the databases wrote."""

import resource
from contextlib import suppress

import psutil

from benchmarks.sales import Sale
from sandbox.embedded.process import Process


def family(process: Process | None) -> list[psutil.Process]:
    return [psutil.Process(process.pid), *process.children()] if process and process.running else []


def cpu_seconds(sale: Sale) -> dict[str, float]:
    """So far. The load generator's time appears once it has ended."""
    processes = {"PostgreSQL": sale.servers.postgres.process, "RabbitMQ": sale.servers.broker.process}
    seconds = dict.fromkeys([*processes, *sale.stack.processes], 0.0)
    for name, process in {**processes, **sale.stack.processes}.items():
        for member in family(process):
            with suppress(psutil.NoSuchProcess):
                seconds[name] += sum(member.cpu_times()[:4])  # Its own time, and that of children that ended.
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds | {"wrk": ended.ru_utime + ended.ru_stime}


def bytes_written(sale: Sale) -> dict[str, int]:
    size = "SELECT pg_database_size(current_database())"
    return {
        "WAL": int(sale.row("SELECT pg_current_wal_lsn() - '0/0'")[0]),
        "orders database": sale.row(size)[0],
        "payments database": sale.payments.execute(size).fetchall()[0][0],
    }


def product_megabytes(sale: Sale) -> float:
    """Proportional set size, which counts a page shared by forked processes once."""
    members = [member for process in sale.stack.processes.values() for member in family(process)]
    return sum(member.memory_full_info().pss for member in members) / 1e6
