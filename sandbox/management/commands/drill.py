import secrets
from pathlib import Path
from typing import Any

from django.core.management import CommandError, CommandParser

from common.startup.commands import SeckillCommand, whole_number
from sandbox.drill.run import Drill, run_drill
from sandbox.drill.schedule import every_fault
from sandbox.running.supervision import interrupt_on_signals

FEWEST_ORDERS_PER_FAULT = 100  # With fewer, a fault may find nothing under way.


class Command(SeckillCommand):
    help = (
        "Run a sale under random faults on throwaway servers, then compare what buyers were told with what the "
        "databases hold. Exits 1 if they differ. Touches no server of yours."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--seed", type=whole_number(0, 2**63), help="decides the buyers and faults (random)")
        parser.add_argument("--orders", type=whole_number(1, 1_000_000), help="to place (21000, or 5000 by card)")
        parser.add_argument("--faults", type=whole_number(0, 10_000), help="to inject (enough for every kind)")
        parser.add_argument("--cards", action="store_true", help="pay by card, at a stand-in for Stripe that fails too")
        parser.add_argument("--hard", action="store_true", help="overlap the faults, and add database failovers")
        parser.add_argument("--logs", type=Path, metavar="FOLDER", help="keep the roles' and servers' logs here")

    def handle(self, *args: Any, seed: int | None, logs: Path | None, cards: bool, hard: bool, **options: Any) -> None:
        orders = options["orders"] or (5000 if cards else 21_000)
        faults = len(every_fault(cards=cards, hard=hard)) if options["faults"] is None else options["faults"]
        if orders < faults * FEWEST_ORDERS_PER_FAULT:
            raise CommandError(f"{faults} faults need --orders of at least {faults * FEWEST_ORDERS_PER_FAULT}.")
        if logs:
            try:
                logs.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise CommandError(f"Cannot keep logs in {logs}: {error.strerror}") from error
        seed = secrets.randbelow(1_000_000) if seed is None else seed
        interrupt_on_signals()
        if findings := run_drill(Drill(seed, orders, faults, cards, hard), self.say, logs):
            raise CommandError(f"The drill with seed {seed} failed: {len(findings)} findings.")
