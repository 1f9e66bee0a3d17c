"""Import paths of earlier releases, each forwarded to where its module or name is now.

A key is `module` or `module:name`, and so is a value, whose name may have dots. A package takes its modules
with it. A module that is forwarded to a module is that very module, so patching either patches both.
"""

import functools
import importlib
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any


def _each(old: str, new: str, names: str) -> dict[str, str]:
    return {old + name: new + name for name in names.split()}


_COMMANDS = "management.commands."
MOVED = {
    # Out of seckill_project.
    **_each("seckill_project.", "sandbox.", "conformance demo drill embedded load rehearsal running"),
    **_each(f"seckill_project.{_COMMANDS}", f"sandbox.{_COMMANDS}", "check_payments demo drill rehearse up"),
    **_each("seckill_project.", "operations.", "admin audit exporting importing monitoring timeline templatetags"),
    **_each("seckill_project.", "operations.", "migrations models orphans replaying tasks"),
    **_each(f"seckill_project.{_COMMANDS}", f"operations.{_COMMANDS}", "audit export import_goods import_users"),
    **_each(f"seckill_project.{_COMMANDS}", f"operations.{_COMMANDS}", "refund_orphans replay status trace"),
    **_each("seckill_project.", "common.", "logs requirements"),
    "seckill_project.embedded.discovery": "common.discovery",
    "seckill_project.running.arguments": "common.arguments",
    "seckill_project.reading": "operations.display",
    "operations.display:snapshot": "operations.snapshots:snapshot",
    "seckill_project.monitoring.turns": "operations.monitoring.leases",
    "operations.monitoring.leases:turn": "operations.monitoring.leases:lease",
    **_each("sandbox.drill.buyers:", "sandbox.drill.errands:", "Visit Complaint Errand"),
    "sandbox.drill.sale:Blow": "sandbox.drill.sale:InjectedFault",
    "sandbox.drill.report:blow_line": "sandbox.drill.report:fault_line",
    "sandbox.load.crowd:Outcome": "sandbox.load.crowd:PurchaseResult",
    # common
    "common.messaging.topology": "common.protocol.topology",
    "common.protocol.topology:declaration_of": "common.messaging.routes:Route.declaration",
    "common.messaging.broker:declare_topology": "common.protocol.topology:declare",
    "common.messaging.lanes:Batch": "common.messaging.lanes:MergedDeliveries",
    **_each("common.messaging.records:", "common.protocol.records:", "ResultStatus Attempt Remark OrderRecord"),
    **_each("common.messaging.records:", "common.protocol.records:", "PayRecord ReverseRecord ResultRecord"),
    "common.postgres.base:ImpatientConnection": "common.postgres.base:DeadlineConnection",
    # The web front.
    "common.web.hot_route": "common.web.released",
    "common.web.cors:allowing": "common.web.released:allowing",
    "common.web.front:Front": "common.web.released:Front",
    "common.web.idempotency:key_in": "common.web.released:key_in",
    "common.web.problems:answer_to": "common.web.released:answer_to",
    "common.web.routes:problem_response": "common.web.problems:problem_response",
    **_each("common.web.routes:", "common.web.released:", "ServiceKeyOrBuyerToken ServiceKey caller_of"),
    **_each("common.web.routes:", "common.web.released:", "idempotency_key_of guarded"),
    "common.web.rsgi:Rsgi": "common.web.released:Rsgi",
    **{f"orders.web.{old}": "orders.web.released" for old in ("goods_routes", "hot", "order_routes", "watching")},
    "payments.routes": "payments.released_routes",
    **_each("seckill_project.api:", "seckill_project.released:", "ExactParser Renderer Api"),
    "operations.monitoring.views:readyz": "seckill_project.released:readyz",
    # orders
    "orders.batches": "orders.isolation",
    "orders.changes:Outcome": "orders.changes:OrderOrRefusal",
    **_each("orders.documents:", "orders.item_documents:", "ItemDocument item_document"),
    "orders.effects": "orders.released",
    "orders.intake:Outcome": "orders.intake:Placement",
    "orders.models:MessageType": "orders.released:MessageType",
    **_each("orders.models.message:", "orders.released:", "MessageType EXPECTS_REPLY"),
    **_each("orders.models.message:", "common.messaging.outbox.models:", "FINISHED MAX_TRIES message_id"),
    "orders.models.message:of_order": "orders.outbox.shared_rows:of_order",
    "orders.outbox.answering": "orders.released",
    "orders.outbox.compensation": "orders.outbox:compensator",
    "orders.outbox.nudge": "orders.outbox:outbox",
    "orders.outbox.nudge:Nudger": "orders.released:Nudger",
    "orders.outbox.sending": "orders.outbox:sender",
    **_each("orders.outbox.sending:", "common.messaging.outbox.sending:", "Claimed CLAIM_SIZE"),
    **_each("orders.outbox.writing:", "orders.outbox.kinds:", "ASKED_REVERSAL CORRECTIVE_REVERSAL"),
    "orders.outbox.writing:write_events": "orders.events:write_events",
    "orders.stock:transition": "orders.transitions:update",
    # payments
    "payments.answering": "payments.replying",
}
_WITH_MOVED_NAMES = {path.partition(":")[0] for path in MOVED if ":" in path}


def _resolve(path: str) -> Any:
    module, _, names = path.partition(":")
    return functools.reduce(getattr, names.split(".") if names else (), importlib.import_module(module))


def _new_path(module: str) -> str | None:
    package = module
    while package not in MOVED:
        if "." not in package:
            return None
        package = package.rpartition(".")[0]
    return MOVED[package] + module.removeprefix(package)


def _moved_name(module: str, name: str) -> Any:
    """A module's `__getattr__`."""
    if path := MOVED.get(f"{module}:{name}"):
        return _resolve(path)
    if module in MOVED and not name.startswith("__"):
        return getattr(_resolve(MOVED[module]), name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _Forwarder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if _new_path(name):
            return importlib.machinery.ModuleSpec(name, self)
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name in _WITH_MOVED_NAMES else None
        if spec and spec.origin:
            spec.loader = _LoaderWithMovedNames(name, spec.origin)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        path = _new_path(module.__name__) or ""
        if ":" in path:  # Its functions are now the methods of one object.
            vars(module)["__getattr__"] = functools.partial(_moved_name, module.__name__)
        else:
            sys.modules[module.__name__] = importlib.import_module(path)


class _LoaderWithMovedNames(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = functools.partial(_moved_name, module.__name__)
        super().exec_module(module)


sys.meta_path.insert(0, _Forwarder())
