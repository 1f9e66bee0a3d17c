"""A drill from start to end: servers, roles, a sale under faults, the comparison and the audit."""

import random
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import uvloop

from operations.audit.report import Finding
from sandbox.drill import comparison, report
from sandbox.drill.drop import Drop
from sandbox.drill.faults import CARD_DECK, DECK, deal
from sandbox.drill.plan import draw_plan
from sandbox.drill.sale import Sale
from sandbox.embedded.servers import throwaway_servers
from sandbox.load.accounts import open_accounts
from sandbox.running.stack import Stack
from sandbox.stripe_stand_in import StandIn

# Short, so that lost requests are resent and declined orders close while the faults go on.
SETTINGS = {"SECKILL_CLOSE_DELAY_SECONDS": "3", "SECKILL_REPLY_TIMEOUT_SECONDS": "2"}
CARD_SETTINGS = {"SECKILL_PAY_WITHIN_SECONDS": "4", "SECKILL_PROVIDER_POLL_SECONDS": "5"}
PROVIDER_CALLS_PER_SECOND = 150
WEBHOOK_FAULT_CHANCE = 0.1  # Each of: lost, late and repeated.
ORDERS_PER_FAN = 20


def run_drill(
    seed: int, orders: int, faults: int, say: Callable[[str], None], logs: Path | None, cards: bool = False
) -> list[Finding]:
    plan, drop = draw_plan(seed, orders, scouts=faults, cards=cards), Drop(seed, orders // ORDERS_PER_FAN)
    chance = random.Random(f"faults {seed}")
    say(f"Drill with seed {seed}: {orders:,} {'card ' * cards}orders and {faults} faults, on throwaway servers\n")
    with throwaway_servers() as servers, _unreliable_provider(seed) if cards else nullcontext() as stand_in:
        # A killed role cannot remove its temporary files, so they go where the servers' do.
        env = {**servers.env, **SETTINGS, "TMPDIR": str(servers.home.path)}
        stack = Stack(stand_in.environment(env | CARD_SETTINGS) if stand_in else env, servers.home.logs)
        keep_logs = True  # Until it has passed.
        try:
            stack.setup()
            if stand_in:
                stand_in.notify(stack.url)
            else:
                open_accounts(stack, (plan.balances | drop.balances).items())
            stack.start()
            say(report.HEADING)
            began = time.monotonic()
            sale = Sale(plan, servers, stack, lambda *fault: say(report.fault_line(*fault)), drop, stand_in)
            uvloop.run(sale.hold(deal(faults, chance, CARD_DECK if cards else DECK), chance))
            seconds = time.monotonic() - began
            stack.kill()

            audit = stack.audit()
            findings = [
                *sale.findings,
                *comparison.compare(stack.env, plan, sale.buyers.visits),
                *drop.compare(stack.env, cards=cards),
                *(comparison.compare_with_provider(stack.env, stand_in.account.held()) if stand_in else ()),
                *(Finding(f"audit {each['check']}", each["subject"], each["detail"]) for each in audit["findings"]),
            ]
            say("")
            if stand_in:
                say(report.provider_line(stand_in))
            say("\n".join(report.summary(sale, audit, findings, seconds)))
            keep_logs = bool(findings)
            return findings
        except KeyboardInterrupt:
            keep_logs = False
            raise
        finally:
            stack.kill()
            if logs or keep_logs:
                kept = logs or tempfile.mkdtemp(prefix="seckill-logs-")
                shutil.copytree(servers.home.logs, kept, dirs_exist_ok=True)
                say(f"The logs are kept in {kept}")


def _unreliable_provider(seed: int) -> StandIn:
    stand_in = StandIn(calls_per_second=PROVIDER_CALLS_PER_SECOND, seed=seed)
    stand_in.webhooks.lose = stand_in.webhooks.delay = stand_in.webhooks.repeat = WEBHOOK_FAULT_CHANCE
    return stand_in
