"""Putting and reading drops."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any

from django.utils import timezone
from pydantic import Field, model_validator
from typing_extensions import TypedDict

from common.databases import ORDERS, reconnecting
from common.refusals import Code, Refusal
from common.values import BuyerLimit, GoodsId, Name
from common.web.routes import Body
from common.web.routing import Access, Created, Routes
from common.web.shared_reads import SharedReads
from common.web.threads import SHOP_THREADS
from common.web.tokens import Caller
from orders import catalog
from orders.item_documents import ItemDocument, item_document
from orders.models import Drop, Goods

routes = Routes()

_OMITTED: Any = None  # The default of a field that may be left out but not be null.


class DropTerms(Body):
    """An omitted field keeps its value and null clears it. A new drop needs a name."""

    name: Name = _OMITTED
    limit_per_user: Annotated[BuyerLimit | None, Field(description="Units of all its items together.")] = None

    @model_validator(mode="before")
    @classmethod
    def ignore_what_only_answers_have(cls, body: object) -> object:
        """So that a drop can be read, edited and put back."""
        if not isinstance(body, dict):
            raise ValueError("must be a JSON object")
        return {name: value for name, value in body.items() if name not in ("id", "items")}


class DropDocument(TypedDict):
    id: int
    name: str
    limitPerUser: int | None
    items: Annotated[list[ItemDocument], Field(description="The listed ones, by id.")]


@reconnecting(ORDERS)
def load_drops(ids: Sequence[int]) -> list[DropDocument | Refusal]:
    drops = _documents(list(Drop.objects.filter(id__in=set(ids))))
    return [drops.get(drop_id) or catalog.drop_not_found(drop_id) for drop_id in ids]


def save(drop_id: int, body: DropTerms) -> DropDocument | Created[DropDocument]:
    drop, created = catalog.save_drop(drop_id, body.model_dump(exclude_unset=True))
    document = _documents([drop])[drop_id]
    return Created(document) if created else document


def _documents(drops: list[Drop]) -> dict[int, DropDocument]:
    items = defaultdict(list)
    for item in Goods.objects.filter(drop_id__in=[drop.id for drop in drops], listed=True).order_by("id"):
        items[item.drop_id].append(item_document(item))
    return {
        drop.id: {"id": drop.id, "name": drop.name, "limitPerUser": drop.limit_per_user, "items": items[drop.id]}
        for drop in drops
    }


_drops: SharedReads[int, DropDocument] = SharedReads(load_drops)


@routes.get("/api/drops/{id}", Access.PUBLIC, codes=[Code.DROP_NOT_FOUND])
async def read_drop(caller: Caller, id: GoodsId) -> DropDocument | Refusal:
    """With its listed items. Needs no token."""
    drop = await _drops.read(id, fresh=caller.is_shop)
    if isinstance(drop, Refusal):
        return drop
    now = timezone.now()
    return {**drop, "items": [{**item, "serverTime": now} for item in drop["items"]]}


@routes.put("/api/drops/{id}", Access.SERVICE)
async def put_drop(id: GoodsId, body: DropTerms) -> DropDocument | Created[DropDocument]:
    """Creates a drop or changes it. An item joins it through its own `dropId`. Needs the service key."""
    return await SHOP_THREADS.run(save, id, body)
