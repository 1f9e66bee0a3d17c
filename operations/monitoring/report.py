"""The status as text for a terminal."""

from collections.abc import Iterator

from operations.monitoring import runbook, summary
from operations.monitoring.database_facts import RECENT
from operations.monitoring.diagnosis import SERVERS
from operations.monitoring.facts import Item, OrdersFacts, Status


def lines(status: Status) -> Iterator[str]:
    yield from (f"Problem: {problem.text}" for problem in status.problems)
    sections = dict.fromkeys(runbook.section_for(problem.name) for problem in status.problems)
    yield from (f"What to do: docs/runbook.md#{section}" for section in sections)
    if status.healthy:
        yield "Nothing is wrong."
    yield from (f"Note: {note}" for note in status.notes)
    yield from (f"Not checked: {SERVERS[server]}, whose URL is not set." for server in status.not_configured)
    yield from _section("Sale", [(f.label, f"{f.value} ({f.note})") for f in summary.figures(status)])
    if status.orders:
        yield from _orders_sections(status.orders)
    queues = status.broker.queues if status.broker else {}
    yield from _section(
        "Queues",
        [(name, f"{q.ready:,} ready, {q.consumers} consuming" if q else "missing") for name, q in queues.items()],
    )
    yield from _section("Last worked", [(role.name, role.last_worked) for role in summary.roles(status)])
    yield f"\nSeckill {status.version}"


def _orders_sections(orders: OrdersFacts) -> Iterator[str]:
    # repr() keeps a name's control characters away from the terminal.
    yield from _section(
        f"Units of each item, busiest first ({len(orders.items)} of {orders.item_count:,})",
        [(f"{item.id} {item.name!r}", _counts(item)) for item in orders.items],
    )
    yield from _section(
        f"Declines among the newest {orders.recent_answers:,} answered orders",
        [(repr(reason), f"{count:,}") for reason, count in orders.decline_reasons.items()],
    )
    among = f" among the newest {RECENT:,}"
    yield from _section(
        "Messages", [(row.label, f"{row.messages:,}{among * row.finished}") for row in summary.messages(orders)]
    )


def _counts(item: Item) -> str:
    units = f"{item.stock:,} in stock, {item.frozen_stock:,} frozen, {item.sold:,} sold"
    return "; ".join([units, item.state, *summary.demand(item)])


def _section(title: str, rows: list[tuple[str, str]]) -> Iterator[str]:
    if rows:
        yield f"\n{title}"
        yield from (f"  {label:<28}  {value}" for label, value in rows)
