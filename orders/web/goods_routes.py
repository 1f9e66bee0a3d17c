"""The item routes that Django serves. Reading one item is in `hot`."""

from typing import Annotated, Any

from django.http import HttpRequest
from ninja import Path, Query, Router, Status
from pydantic import BaseModel, Field, StrictBool, StrictInt, model_validator

from common import limits
from common.refusals import Code
from common.values import BuyerLimit, GoodsId, Moment, Name, Price, Stock
from common.web import problems
from common.web.routes import Body, Filter, ServiceKey, guarded, idempotency_key_of
from orders import catalog
from orders.item_documents import ItemDocument, item_document
from orders.models import Goods

PAGE_SIZE = 100

router = Router(auth=ServiceKey(), tags=["goods"])

_OMITTED: Any = None  # The default of a field that may be left out but not be null.


class ItemTerms(Body):
    """An omitted field keeps its value and null clears it. A new item needs name, price and stock."""

    name: Annotated[Name, Field(examples=["Coffee grinder"])] = _OMITTED
    price: Price = _OMITTED
    stock: Annotated[Stock, Field(description="Used on creation only.", examples=[250])] = _OMITTED
    limit_per_user: BuyerLimit | None = None
    max_unpaid_orders: BuyerLimit | None = None
    starts_at: Moment | None = None
    ends_at: Moment | None = None
    paused: StrictBool | None = None

    @model_validator(mode="before")
    @classmethod
    def ignore_what_only_answers_have(cls, body: object) -> object:
        """So that an item can be read, edited and put back."""
        if not isinstance(body, dict):
            raise ValueError("must be a JSON object")
        return {name: value for name, value in body.items() if name not in ("id", "frozenStock", "sold")}


class Restock(Body):
    quantity: Annotated[
        StrictInt,
        Field(ge=-limits.MAX_STOCK, le=limits.MAX_STOCK, description="Negative withdraws.", examples=[50]),
    ]


class ItemFilter(Filter):
    cursor: Annotated[GoodsId | None, Field(description="The `nextCursor` of the page before.")] = None


class ItemPage(BaseModel):
    items: list[ItemDocument]
    nextCursor: str | None


@router.get("/goods", auth=None, response=ItemPage, openapi_extra=problems.documented())
def list_items(request: HttpRequest, where: Query[ItemFilter]) -> ItemPage:
    """By ascending id, 100 to a page. Needs no token."""
    items = list(Goods.objects.filter(id__gt=where.cursor or 0).order_by("id")[: PAGE_SIZE + 1])
    return ItemPage(
        items=[item_document(item) for item in items[:PAGE_SIZE]],
        nextCursor=str(items[PAGE_SIZE - 1].id) if len(items) > PAGE_SIZE else None,
    )


@router.put("/goods/{id}", response={200: ItemDocument, 201: ItemDocument}, openapi_extra=guarded())
def put_item(request: HttpRequest, id: Path[GoodsId], body: ItemTerms) -> Status[ItemDocument]:
    """Creates an item or changes its terms. Needs the service key."""
    terms = {name: getattr(body, name) for name in body.model_fields_set - {"stock"}}
    if "paused" in terms:
        terms["paused"] = bool(body.paused)
    item, created = catalog.save_item(id, terms, body.stock)
    return Status(201 if created else 200, item_document(item))


@router.post(
    "/goods/{id}/restock",
    response=ItemDocument,
    openapi_extra=guarded(Code.GOODS_NOT_FOUND, Code.INVALID_STATE, idempotent=True),
)
def restock_item(request: HttpRequest, id: Path[GoodsId], body: Restock) -> ItemDocument:
    """Adds units, or withdraws unsold ones. Needs the service key."""
    return item_document(catalog.restock(id, body.quantity, idempotency_key_of(request)))
