"""A drill from start to end: servers, roles, a sale under faults, the comparison and the audit."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import NamedTuple

import uvloop

from operations.audit.report import Finding
from sandbox.drill import exports, report
from sandbox.drill.deployment import Deployment, deployment
from sandbox.drill.drop import Drop
from sandbox.drill.plan import draw_plan
from sandbox.drill.sale import Sale
from sandbox.drill.schedule import draw_rounds
from sandbox.load.accounts import open_accounts

ORDERS_PER_FAN = 20


class Drill(NamedTuple):
    seed: int
    orders: int
    faults: int
    cards: bool
    hard: bool


def run_drill(drill: Drill, say: Callable[[str], None], logs: Path | None) -> list[Finding]:
    say(report.title(*drill))
    with deployment(drill.seed, cards=drill.cards, hard=drill.hard) as system:
        keep_logs = True  # Until it has passed.
        try:
            findings = _run(drill, system, say)
            keep_logs = bool(findings)
            return findings
        except KeyboardInterrupt:
            keep_logs = False
            raise
        finally:
            system.stack.kill()
            if logs or keep_logs:
                kept = logs or Path(tempfile.mkdtemp(prefix="seckill-logs-"))
                shutil.copytree(system.servers.home.logs, kept, dirs_exist_ok=True)
                for service, database in system.replicated.items():
                    for node in database.nodes:
                        shutil.copy(node.postgres.log, kept / f"postgres-{service}-{node.name}.log")
                say(f"The logs are kept in {kept}")


def _run(drill: Drill, system: Deployment, say: Callable[[str], None]) -> list[Finding]:
    stack, chance = system.stack, Random(f"faults {drill.seed}")
    rounds = draw_rounds(drill.faults, chance, cards=drill.cards, hard=drill.hard)
    plan = draw_plan(drill.seed, drill.orders, probes=len(rounds), cards=drill.cards)
    drop = Drop(drill.seed, drill.orders // ORDERS_PER_FAN)
    stack.setup()
    if not drill.cards:
        open_accounts(stack, (plan.balances | drop.balances).items())
    stack.start()
    say(report.HEADING)
    sale = Sale(plan, drop, system, lambda *numbered: say(report.round_lines(*numbered)))
    uvloop.run(sale.hold(rounds, chance))
    stack.kill()

    findings, lines = sale.findings, [*report.sale_lines(sale, system.stand_in)]
    if not findings:  # Otherwise the sale may have been broken off, and all that was under way would be a finding.
        audit = stack.audit()
        findings = [
            *drop.compare(stack.env, cards=drill.cards),
            *exports.total_findings(stack, sale.orders),
            *exports.picking_findings(stack, plan, sale.buyers.visits, sale.orders),
            *(exports.payout_findings(stack, system.stand_in) if system.stand_in else ()),
            *(Finding(f"audit {each['check']}", each["subject"], each["detail"]) for each in audit["findings"]),
        ]
        lines += report.audit_lines(audit)
    say("\n".join(["", *lines, *report.verdict(sale, findings)]))
    return findings
