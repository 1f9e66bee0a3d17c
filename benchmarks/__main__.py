"""`python -m benchmarks`: every comparison, side by side on one pair of throwaway servers."""

import argparse
import resource
import shutil
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import (
    checkout,
    crowd,
    curve,
    disturbances,
    drain,
    exports,
    front,
    item_lock,
    latency,
    lines,
    saved_cards,
    sold_out,
    throughput,
)
from benchmarks.chart import bar_chart, latency_chart
from benchmarks.sales import Unsound, on_released_code
from benchmarks.throughput import OLD_ORDERS, Figures, paid_rate
from sandbox.embedded.servers import Servers, throwaway_servers

CHART = Path(__file__).parents[1] / "docs" / "benchmark.svg"
LATENCY_CHART = CHART.with_name("latency.svg")


def _enter(servers: Servers, seconds: int, *, with_cards: bool, earlier: int) -> Figures:
    return saved_cards.entry_rate(servers, seconds // 3, earlier * seconds // 30, with_cards=with_cards)


# Each takes the servers and the seconds of load.
RUNS: dict[str, Callable[[Servers, int], Figures]] = {
    "hot": paid_rate,
    "hot-2": lambda servers, seconds: paid_rate(servers, seconds, web_workers=2),
    "item-lock": lambda servers, _: item_lock.time_held(servers),
    "carts": lambda servers, seconds: paid_rate(servers, seconds, items=10, line_items=3),
    "events": lambda servers, seconds: paid_rate(servers, seconds, events=True),
    "standby": lambda servers, seconds: paid_rate(servers, seconds, standby=True),
    "port": throughput.straight_port_rate,
    "jwt": lambda servers, seconds: paid_rate(servers, seconds, signed_with="HS256"),
    "items": lambda servers, seconds: paid_rate(servers, seconds, items=1000),
    "declines": lambda servers, seconds: paid_rate(servers, seconds, poor_percent=10),
    "history": lambda servers, seconds: paid_rate(servers, seconds, old_orders=OLD_ORDERS),
    "single-results": lambda servers, seconds: paid_rate(servers, seconds // 3, single_results=True),
    "drain": lambda servers, _: drain.drain_rate(servers, 200_000, 500),
    "drain-single": lambda servers, _: drain.drain_rate(servers, 50_000, 1),
    "celery-outbox": lambda servers, _: drain.peer_drain_rate(servers, "django-celery-outbox"),
    "jaiminho": lambda servers, _: drain.peer_drain_rate(servers, "django-jaiminho"),
    "sold-out": lambda servers, _: sold_out.sold_out_rates(servers),
    "drop": lambda servers, _: latency.drop(servers),
    "idle": lambda servers, seconds: latency.steady(servers, 5, seconds // 3),
    "steady": lambda servers, seconds: latency.steady(servers, 2000, seconds, watch_every=10),
    "steady-all-wait": lambda servers, seconds: latency.steady(servers, 2000, seconds),
    "curve": lambda servers, seconds: curve.seckill(servers, max(3, seconds // 6)),
    "port-curve": lambda servers, seconds: curve.port(servers, max(3, seconds // 6)),
    "export": lambda servers, _: exports.row_costs(servers),
    "browsers": lambda servers, seconds: paid_rate(servers, seconds, signed_with="RS256"),
    "crowd": crowd.crowd,
    "polling": lambda servers, seconds: front.polling(servers, seconds // 2),
    "routes": lambda servers, seconds: front.route_rates(servers, 100 * seconds),
    "page": lambda servers, _: front.page_rate(servers),
    "stalled-clients": lambda servers, seconds: front.stalled_clients(servers, seconds // 2),
    "long-history": lines.beside_a_long_history,
    "sizes": lines.drop_rate,
    "entries": lines.entry_rate,
    "draw": lambda servers, seconds: lines.draw(servers, seconds // 4, 1_000_000),
    "draw-small": lambda servers, seconds: lines.draw(servers, seconds // 4, 100_000),
    "many-draws": lines.many_draws,
    # These have their full size at 30 seconds.
    "checkout": lambda servers, seconds: checkout.url_rate(servers, 5000 * seconds // 30),
    "refunds": lambda servers, _: checkout.many_refunds(servers),
    "card-raffle": lambda servers, seconds: saved_cards.raffle(servers, 20_000 * seconds // 30, saved=True),
    "page-raffle": lambda servers, seconds: saved_cards.raffle(servers, 20_000 * seconds // 30, saved=False),
    **{
        f"{name}-entries{size}": partial(_enter, with_cards=name == "card", earlier=earlier)
        for size, earlier in (("", 0), ("-1m", 1_000_000))
        for name in ("plain", "card")
    },
    "bad-messages": lambda servers, _: disturbances.bad_messages(servers),
    "snapshot": lambda servers, seconds: disturbances.held_snapshot(servers, 6 * seconds),
    "soak": lambda servers, _: throughput.soak(servers),
}
ONCE = {"history", "snapshot", "soak"}  # Filling and auditing millions of rows takes minutes.
RELEASED = "released "
NOT_RELEASED = {
    *("item-lock", "carts", "standby", "checkout", "refunds", "draw", "draw-small", "many-draws"),
    *("card-raffle", "page-raffle", "plain-entries", "card-entries", "plain-entries-1m", "card-entries-1m"),
    *("history", "page", "stalled-clients", "export"),  # They fill today's tables with old orders.
    *("port", "port-curve", "celery-outbox", "jaiminho"),
}

RATIOS = [
    ("hot: paid/s", "port: paid/s"),
    *((f"{name}: paid/s", "hot: paid/s") for name in ("jwt", "items", "declines", "history", "standby")),
    *((f"{name}: paid/s", "hot: paid/s") for name in ("browsers", "sizes", "long-history", "carts", "events")),
    ("refunds: ms for 1000", "refunds: ms for 100"),
    ("entries: entries/s", "hot: paid/s"),
    *((f"card-entries{size}: entries/s", f"plain-entries{size}: entries/s") for size in ("", "-1m")),
    ("page-raffle: s until 90% is sold", "card-raffle: s until 90% is sold"),
    ("draw: entries/s up to the first winner", "entries: entries/s"),
    ("draw: ms to the first winner", "draw-small: ms to the first winner"),
    *(
        (f"{ours}: records/s", f"{peer}: records/s")
        for ours in ("drain", "drain-single")
        for peer in ("celery-outbox", "jaiminho")
    ),
    ("sold-out: answers/s", "sold-out: empty handler/s"),
    ("sold-out: answers/s with Idempotency-Key", "sold-out: empty handler/s"),
    ("soak: paid/s", "soak: paid/s, minute 1"),
    ("soak: paid/s, minute 10", "soak: paid/s, minute 1"),
]
CURVES = {"Seckill": "curve", "A transaction and a task per order": "port-curve"}
PANELS = {
    "Orders accepted over HTTP and paid, a second, on one item": {
        "Seckill": "hot: paid/s",
        "A transaction and a task per order": "port: paid/s",
    },
    "Outbox records confirmed by the broker, a second": {
        "Seckill": "drain: records/s",
        "Seckill, one record a message": "drain-single: records/s",
        "django-celery-outbox": "celery-outbox: records/s",
        "django-jaiminho": "jaiminho: records/s",
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"default: all of {', '.join(RUNS)}")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=30, help="of load; a card run's size follows it")
    parser.add_argument("--released", action="store_true", help="run the last release too, just before each run")
    options = parser.parse_args()
    if unknown := set(options.runs) - RUNS.keys():
        parser.error(f"no such run: {', '.join(sorted(unknown))}")
    if options.repeat < 1 or options.seconds < 3:
        parser.error("--repeat must be at least 1, and --seconds at least 3")
    if not shutil.which("wrk"):
        sys.exit("The benchmarks need wrk on the PATH.")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        report(measure(options.runs or list(RUNS), options.repeat, options.seconds, options.released))
    except Unsound as error:
        sys.exit(str(error))


def measure(names: list[str], repeat: int, seconds: int, released: bool) -> dict[str, list[float]]:
    """In rounds, so that a drift of the machine touches both sides of a ratio."""
    samples: dict[str, list[float]] = defaultdict(list)

    def note(round_number: int, name: str, figures: Figures) -> None:
        print(f"Round {round_number}, {name}:", "; ".join(f"{v:,.0f} {k}" for k, v in figures.items()), flush=True)
        for label, value in figures.items():
            samples[f"{name}: {label}"].append(value)

    with throwaway_servers() as servers:
        for round_number in range(1, repeat + 1):
            for name in [name for name in names if name not in ONCE or round_number == repeat]:
                if released and name not in NOT_RELEASED:
                    with on_released_code(servers):
                        note(round_number, f"{RELEASED}{name}", RUNS[name](servers, seconds))
                note(round_number, name, RUNS[name](servers, seconds))
    return samples


def report(samples: dict[str, list[float]]) -> None:
    medians = {label: statistics.median(values) for label, values in samples.items()}
    print(f"\n{'':<50}{'median':>12}{'lowest':>12}{'highest':>12}")
    for label, values in samples.items():
        print(f"{label:<50}{medians[label]:>12,.1f}{min(values):>12,.1f}{max(values):>12,.1f}")
    print()
    for ours, other in [*RATIOS, *((label, RELEASED + label) for label in medians)]:
        if ours in medians and medians.get(other):
            print(f"{medians[ours] / medians[other]:>8.2f}  {ours}  over  {other}")
    if all(label in medians for bars in PANELS.values() for label in bars.values()):
        panels = {title: {bar: medians[label] for bar, label in bars.items()} for title, bars in PANELS.items()}
        CHART.write_text(bar_chart(panels))
        print(f"\nDrew {CHART}")
    curves = {
        title: {int(label.split()[-1][:-2]): ms for label, ms in medians.items() if label.startswith(f"{run}: ")}
        for title, run in CURVES.items()
    }
    if all(curves.values()):
        LATENCY_CHART.write_text(latency_chart(curves))
        print(f"\nDrew {LATENCY_CHART}")


if __name__ == "__main__":
    main()
