"""Putting and reading drops."""

from collections.abc import Sequence
from typing import Annotated, NotRequired, Self

from django.utils import timezone
from pydantic import Field, StrictBool, model_validator
from typing_extensions import TypedDict

from common.batches import grouped
from common.databases import ORDERS, reconnecting
from common.refusals import Code, Refusal
from common.values import BuyerLimit, GoodsId, Name
from common.web.routing import Access, Created, Routes
from common.web.shared_reads import SharedReads
from common.web.threads import SHOP_THREADS
from common.web.tokens import Caller
from orders.items import catalog
from orders.items.item_documents import DropTermsDocument, ItemDocument, item_document, terms_document
from orders.items.item_terms import OMITTED, OwnTerms, SharedTerms
from orders.models import Drop, Goods

routes = Routes()


class DropDocument(TypedDict):
    id: int
    name: str
    limitPerUser: int | None
    terms: NotRequired[Annotated[DropTermsDocument, Field(description="What an item takes when it joins.")]]
    items: Annotated[list[ItemDocument], Field(description="By id.")]


class Size(OwnTerms):
    """An item of the drop, named by its `id` or its `sku`. A new one needs a name, a price and stock."""

    id: GoodsId | None = None

    @model_validator(mode="after")
    def require_id_or_sku(self) -> Self:
        """With neither, repeating the request would make the item again."""
        if not (self.id or self.sku):
            raise ValueError("needs an id or a sku")
        return self


class DropTerms(SharedTerms):
    """An omitted field keeps its value and null clears it. A new drop needs a name.

    Each term of an item that is given here is set on all the drop's items, and on those that join later.
    """

    answer_fields = frozenset(DropDocument.__annotations__)

    name: Name = OMITTED
    limit_per_user: Annotated[BuyerLimit | None, Field(description="Units of all its items together.")] = None
    sizes: Annotated[list[Size], Field(description="Items to create or change. The drop's others stay in it.")] = []
    call_off: Annotated[StrictBool, Field(description="Ends the drop's raffles now, with their entries.")] = False


@reconnecting(ORDERS)
def load_drops(ids: Sequence[int]) -> list[DropDocument | Refusal]:
    drops = _documents(list(Drop.objects.filter(id__in=set(ids))))
    return [drops.get(drop_id) or catalog.drop_not_found(drop_id) for drop_id in ids]


def save(drop_id: int, body: DropTerms) -> DropDocument | Created[DropDocument]:
    drop, created = catalog.save_drop(
        drop_id,
        body.given(catalog.DROP_TERMS),
        for_all=body.given(catalog.SHARED_TERMS),
        sizes=[catalog.Listing(size.id, size.given(catalog.TERMS), size.stock) for size in body.sizes],
        call_off=body.call_off,
    )
    document = _documents([drop])[drop_id]
    return Created(document) if created else document


def _documents(drops: list[Drop]) -> dict[int, DropDocument]:
    theirs = Goods.objects.filter(drop_id__in=[drop.id for drop in drops]).order_by("id")
    items = grouped((item.drop_id, item_document(item)) for item in theirs)
    return {
        drop.id: {
            "id": drop.id,
            "name": drop.name,
            "limitPerUser": drop.limit_per_user,
            "terms": terms_document(drop),
            "items": items[drop.id],
        }
        for drop in drops
    }


_drops: SharedReads[int, DropDocument] = SharedReads(load_drops)


@routes.get("/api/drops/{id}", Access.PUBLIC, codes=[Code.DROP_NOT_FOUND])
async def read_drop(caller: Caller, id: GoodsId) -> DropDocument | Refusal:
    """Needs no token. Only the service key sees its `terms`, its unlisted items, or a drop with no listed item."""
    drop = await _drops.read(id, fresh=caller.is_shop)
    if isinstance(drop, Refusal) or caller.is_shop:
        return drop
    now = timezone.now()
    listed: list[ItemDocument] = [{**item, "serverTime": now} for item in drop["items"] if item["listed"]]
    if not listed:
        return catalog.drop_not_found(id)
    return {"id": id, "name": drop["name"], "limitPerUser": drop["limitPerUser"], "items": listed}


@routes.put("/api/drops/{id}", Access.SERVICE, codes=[Code.INVALID_STATE])
async def put_drop(id: GoodsId, body: DropTerms) -> DropDocument | Created[DropDocument]:
    """Creates or changes a drop and its items, all or nothing. Needs the service key."""
    return await SHOP_THREADS.run(save, id, body)
