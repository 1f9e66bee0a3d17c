from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Finding(NamedTuple):
    check: str
    subject: str  # The order number, entry id, item id or user id at fault.
    detail: str


@dataclass
class Report:
    limit: int
    findings: list[Finding] = field(default_factory=list)
    finding_count: int = 0
    not_checked: list[str] = field(default_factory=list)
    totals: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def balanced(self) -> bool:
        return self.finding_count == 0

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.finding_count += 1
            if len(self.findings) < self.limit:
                self.findings.append(finding)

    def as_dict(self) -> dict[str, Any]:
        return {
            "balanced": self.balanced,
            "findingCount": self.finding_count,
            "findings": [finding._asdict() for finding in self.findings],
            "notChecked": self.not_checked,
            "totals": self.totals,
        }

    def lines(self) -> Iterator[str]:
        for group, values in self.totals.items():
            yield f"{group + ':':<7} " + ", ".join(f"{value} {name}" for name, value in values.items())
        yield from (f"Not checked: {what}." for what in self.not_checked)
        yield from (f"{finding.check}: {finding.detail}" for finding in self.findings)
        if more := self.finding_count - len(self.findings):
            yield f"... and {more} more; raise --limit to list them."
        if self.balanced:
            yield "No discrepancy in what was checked." if self.not_checked else "The audit balances."
