"""A drill from start to end: servers, roles, a sale under faults, the comparison and the audit."""

import random
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import uvloop

from operations.audit.report import Finding
from sandbox.drill import books, report
from sandbox.drill.faults import deal
from sandbox.drill.plan import draw_plan
from sandbox.drill.sale import Sale
from sandbox.embedded.servers import throwaway_servers
from sandbox.load.accounts import open_accounts
from sandbox.running.stack import Stack

# Short, so that lost requests are resent and declined orders close while the faults go on.
SETTINGS = {"SECKILL_CLOSE_DELAY_SECONDS": "3", "SECKILL_REPLY_TIMEOUT_SECONDS": "2"}


def run_drill(seed: int, orders: int, faults: int, say: Callable[[str], None], logs: Path | None) -> list[Finding]:
    plan = draw_plan(seed, orders, scouts=faults)
    chance = random.Random(f"faults {seed}")
    say(f"Drill with seed {seed}: {orders:,} orders and {faults} faults, on throwaway servers\n")
    with throwaway_servers() as servers:
        # A killed role cannot remove its temporary files, so they go where the servers' do.
        stack = Stack({**servers.env, **SETTINGS, "TMPDIR": str(servers.home.path)}, servers.home.logs)
        try:
            stack.setup()
            open_accounts(stack, plan.balances.items())
            stack.start()
            say(report.HEADING)
            began = time.monotonic()
            sale = Sale(plan, servers, stack, lambda number, fault: say(report.fault_line(number, fault)))
            uvloop.run(sale.hold(deal(faults, chance), chance))
            seconds = time.monotonic() - began
        finally:
            stack.kill()
            if logs:
                shutil.copytree(servers.home.logs, logs, dirs_exist_ok=True)
        findings = [*sale.findings, *books.compare(stack.env, plan, sale.buyers.visits)]
        audit = stack.audit()
        findings += [Finding(f"audit {each['check']}", each["subject"], each["detail"]) for each in audit["findings"]]
        say("\n" + "\n".join(report.summary(sale, audit, findings, seconds)))
        if findings and not logs:
            kept = shutil.copytree(servers.home.logs, tempfile.mkdtemp(prefix="seckill-logs-"), dirs_exist_ok=True)
            say(f"The logs are kept in {kept}")
    return findings
