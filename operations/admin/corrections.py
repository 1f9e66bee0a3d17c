"""Correcting an order's address or metadata. The form is on the order's page, and makes an adjustment."""

import hashlib
from typing import Any

from django.http import QueryDict
from pydantic import TypeAdapter, ValidationError

from common.values import Metadata, ShipTo, explain
from operations.admin import fields
from operations.admin.adjustments import OrderForm
from operations.timeline import wording
from orders.addresses import is_address
from orders.models import Order

_METADATA = TypeAdapter[dict[str, str]](Metadata)
_LABELS = {"line1": "First line", "line2": "Second line", "postalCode": "Postal code", "email": "E-mail address"}


class CorrectionForm(OrderForm):
    name_on_the_page = "correction"

    def __init__(self, order: Order, data: QueryDict | None = None) -> None:
        super().__init__(order, data)
        self.auto_id = "id_correct_%s"
        ship_to, self._metadata = order.ship_to or {}, order.metadata or {}
        for name in ShipTo.__annotations__:
            initial = (ship_to.get(name) or "").strip()
            self.fields[name] = fields.text(label=_LABELS.get(name), required=False, initial=initial)
        for name, value in sorted(self._metadata.items()):
            field = fields.Lines(label=f"Metadata: {name}", initial=value, help_text="Empty it to remove it.")
            self.fields[_field_of(name)] = field
        self.fields["new_name"] = fields.text(label="More metadata: its name", required=False)
        self.fields["new_value"] = fields.Lines(label="More metadata: its text")

    def clean(self) -> None:
        if self.errors:
            return
        data = self.cleaned_data
        ship_to = {name: data[name] for name in ShipTo.__annotations__ if data[name]}
        metadata = self._typed_metadata()
        changed = {
            "shipTo": not ShipTo.__annotations__.keys().isdisjoint(self.changed_data),
            "metadata": metadata != self._metadata,
        }
        # The second of two clicks finds its changes made already, and must still ask for the same.
        earlier = self.order.adjustments.filter(idempotency_key=data["key"]).first()
        self.corrected = earlier.corrected if earlier else [name for name, is_changed in changed.items() if is_changed]
        self.asked = {
            "ship_to": ship_to if "shipTo" in self.corrected else None,
            "metadata": metadata if "metadata" in self.corrected else None,
        }
        if data["new_value"] and not data["new_name"]:
            self.add_error("new_name", "Give the text a name.")
        elif not self.corrected:
            self.add_error(None, "Nothing was changed.")
        elif "shipTo" in self.corrected and not is_address(ship_to):
            self.add_error(None, "An address needs a first line and a country.")
        try:
            _METADATA.validate_python(metadata)
        except ValidationError as error:
            self.add_error(None, f"The metadata {explain(error)}.")

    def _typed_metadata(self) -> dict[str, str]:
        data, typed = self.cleaned_data, {}
        for name, value in self._metadata.items():
            if _field_of(name) not in self.changed_data:
                typed[name] = value
            elif data[_field_of(name)]:
                typed[name] = data[_field_of(name)]
        return typed | ({data["new_name"]: data["new_value"]} if data["new_name"] else {})

    def in_words(self) -> list[str]:
        return list(wording.corrections(self.corrected))

    def new_values(self) -> list[tuple[str, Any]]:
        """For the question alone. The log and the timeline never copy an address."""
        return [pair for values in self.asked.values() for pair in (values or {}).items()]


def _field_of(name: str) -> str:
    """A name in metadata may be any text."""
    return f"metadata_{hashlib.sha256(name.encode()).hexdigest()[:16]}"
