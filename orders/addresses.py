"""What counts as an address. A `shipTo` may hold less, such as only an e-mail address."""

from collections.abc import Mapping
from typing import Any

from django.conf import settings

from common.refusals import Code, Refusal

_NEEDED = ("line1", "country")
_POSTAL = ("line1", "line2", "postalCode", "city", "state", "country")


def is_address(ship_to: Mapping[str, Any] | None) -> bool:
    return ship_to is not None and all((ship_to.get(name) or "").strip(" ") for name in _NEEDED)


def require_served_country(ship_to: Mapping[str, Any] | None) -> None:
    """For what a buyer gives. The shop may send a parcel anywhere."""
    country, served = ((ship_to or {}).get("country") or ""), settings.SHIP_TO_COUNTRIES
    if served and country.strip(" ") and country not in served:
        raise Refusal(Code.INVALID_REQUEST, f"shipTo.country: must be one of {', '.join(served)}")


def missing_for_a_card(ship_to: Mapping[str, Any] | None, ships: bool) -> Refusal | None:
    """A saved card is charged with no page, so nothing would ask for the address later."""
    if ships and settings.SHIP_TO_COUNTRIES and not is_address(ship_to):
        return Refusal(Code.INVALID_REQUEST, f"shipTo: with a cardToken, it needs {' and '.join(_NEEDED)}")
    return None


# The rest is SQL over the order `o`.
HAS_ADDRESS = f"""({" AND ".join(f"trim(o.ship_to ->> '{name}') <> ''" for name in _NEEDED)}) IS TRUE"""


def countries_to_ask_for(served: str) -> str:
    """Null if the pay page need not ask. An order keeps the country that it names: its shipping may rest on that."""
    return f"""CASE WHEN o.shipping IS NULL OR {HAS_ADDRESS} THEN NULL
        WHEN {served} ? (o.ship_to ->> 'country') THEN jsonb_build_array(o.ship_to -> 'country') ELSE {served} END"""


def completed_by(page: str) -> str:
    """The `shipTo`, once the buyer has given `page` on the pay page. The order's own e-mail and phone stay."""
    contact = " || ".join(
        f"jsonb_build_object('{name}', nullif(trim(o.ship_to ->> '{name}'), ''))" for name in ("email", "phone")
    )
    rest = f"coalesce(o.ship_to - ARRAY{list(_POSTAL)}, '{{}}')"
    return f"""CASE WHEN {page} IS NULL OR {HAS_ADDRESS} THEN o.ship_to
        ELSE {rest} || {page} || jsonb_strip_nulls({contact}) END"""
