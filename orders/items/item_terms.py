"""An item's terms as a request or a file gives them."""

from typing import Annotated, Any, ClassVar

from django.conf import settings
from pydantic import Field, StrictBool, field_validator, model_validator

from common import limits
from common.values import BuyerLimit, Moment, Name, Price, Shipping, Stock
from common.web.shapes import Body
from orders.items.catalog import UNSET
from orders.items.item_documents import ItemDocument, LineName

PayWithinSeconds = Annotated[int, Field(strict=True, ge=1, le=limits.MAX_PAY_WITHIN_SECONDS)]

OMITTED: Any = None  # The default of a field that may be left out but not be null.


class SharedTerms(Body):
    """The terms that all items of a drop can be given at once."""

    answer_fields: ClassVar[frozenset[str]] = frozenset(ItemDocument.__annotations__)

    price: Price = OMITTED
    shipping: Annotated[Shipping | None, Field(description='"0.00" ships free. Null if nothing ships.')] = None
    pay_within_seconds: Annotated[PayWithinSeconds | None, Field(description="Null takes the shop's setting.")] = None
    max_unpaid_orders: BuyerLimit | None = None
    starts_at: Moment | None = None
    ends_at: Moment | None = None
    paused: StrictBool | None = None
    listed: Annotated[StrictBool | None, Field(description="False hides it from all but the service key.")] = None
    line: LineName | None = None
    requires_card: Annotated[StrictBool | None, Field(description="An order or entry needs a `cardToken`.")] = None
    currency: Annotated[Name | None, Field(description="Only checked: it must be the shop's one currency.")] = None

    @field_validator("currency")
    @classmethod
    def require_our_currency(cls, code: str | None) -> str | None:
        if code is None or code.upper() == settings.CURRENCY:
            return code
        if not settings.CURRENCY:
            raise ValueError("cannot be checked, as SECKILL_CURRENCY is not set: set it, or leave the field out")
        raise ValueError(f"must be {settings.CURRENCY}, the currency of this shop")

    @model_validator(mode="before")
    @classmethod
    def ignore_what_only_answers_have(cls, body: object) -> object:
        """So that an answer can be read, edited and put back."""
        if not isinstance(body, dict):
            raise ValueError("must be a JSON object")
        ignored = cls.answer_fields - {field.alias for field in cls.model_fields.values()}
        return {name: value for name, value in body.items() if name not in ignored}

    def given(self, names: tuple[str, ...]) -> dict[str, Any]:
        """Those of the named terms that the request has. Null clears a flag to its default."""
        terms = {name: getattr(self, name) for name in self.model_fields_set.intersection(names)}
        return {name: UNSET[name] if value is None else value for name, value in terms.items()}


class OwnTerms(SharedTerms):
    """With those that differ from one item to the next."""

    name: Annotated[Name, Field(examples=["Coffee grinder"])] = OMITTED
    sku: Annotated[Name | None, Field(description="The shop's own code for it. No two items have the same.")] = None
    stock: Annotated[Stock, Field(description="Used on creation only.", examples=[250])] = OMITTED
    limit_per_user: BuyerLimit | None = None
