"""The shapes of events, for the OpenAPI document. The webhook and the queue get the same."""

from typing import Annotated, Any, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from common.protocol.topology import EVENT_TYPES
from orders.after_sale.adjustment_documents import AdjustmentDocument
from orders.documents import OrderDocument
from orders.items.item_documents import ItemDocument
from orders.line.documents import EntryDocument


def _types_of(subject: str) -> Any:
    """Examples and no enum, because a generated client must accept the types of later versions."""
    return Field(pattern=rf"^{subject}\.", examples=[name for name in EVENT_TYPES if name.startswith(subject)])


class _Event(TypedDict):
    eventId: Annotated[str, Field(description="Opaque. A repeat has the same.")]
    epoch: Annotated[int, Field(description="Of two events, the later has the higher epoch, or else version.")]
    version: int


class OrderEvent(_Event):
    """An order has changed."""

    type: Annotated[str, _types_of("order")]
    order: OrderDocument
    adjustments: NotRequired[Annotated[list[AdjustmentDocument], Field(description="Those that this change touched.")]]


class EntryEvent(_Event):
    """An entry has changed."""

    type: Annotated[str, _types_of("entry")]
    entry: EntryDocument


class ItemEvent(_Event):
    """An item's raffle is drawn."""

    type: Annotated[str, _types_of("item")]
    item: ItemDocument


EVENTS = (OrderEvent, EntryEvent, ItemEvent)
