"""Stripe's HTTP API over an account: keys, rate limits, idempotency, expansion and lists."""

import itertools
import re
import time
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Reversible
from contextlib import suppress
from enum import StrEnum, auto
from typing import NamedTuple
from urllib.parse import parse_qsl

import orjson

from sandbox.stripe_stand_in.account import Account, is_true
from sandbox.stripe_stand_in.store import ApiError, Object, later, shown

ALL_ENDPOINTS = 4  # Stripe allows 25 calls a second to an endpoint, and 100 in all.
EMBEDDED_LIST = 10
DEEPEST_EXPANSION = 4
OBJECT_ID = re.compile(r"(?<=/)(cs|pi|pm|seti)_[^/]+")
# The kinds of object that a field can be expanded to.
EXPANDABLE = {
    "payment_intent": ["payment_intent"],
    "payment_method": ["payment_method"],
    "latest_charge": ["charge"],
    "failure_balance_transaction": ["balance_transaction"],
    "source": ["charge", "refund", "dispute", "payout"],
}
EVENTS_KEPT_SECONDS = 30 * 24 * 3600
NOT_WITH_MANAGED_PAYMENTS = {"allowed_payment_method_types", "shipping_address_collection"}

_LIST = {"limit", "starting_after", "created", "expand"}
# Stripe refuses a parameter that it does not know. The stand-in also refuses those that it does not model.
PARAMETERS: dict[str, set[str]] = {
    "POST checkout/sessions": {
        *("mode", "line_items", "success_url", "cancel_url", "client_reference_id", "metadata", "expires_at"),
        *("allowed_payment_method_types", "adaptive_pricing", "payment_intent_data"),
        *("managed_payments", "shipping_address_collection", "payment_method_options"),
        *("currency", "customer_creation", "custom_text"),
    },
    "GET checkout/sessions/ID": {"expand"},
    "POST checkout/sessions/ID/expire": {"expand"},
    "GET setup_intents/ID": {"expand"},
    "GET payment_methods/ID": set(),
    "POST payment_methods/ID/detach": set(),
    "POST payment_intents": {
        *("amount", "currency", "customer", "payment_method", "allowed_payment_method_types", "description", "metadata")
    },
    "GET payment_intents/ID": {"expand"},
    "POST payment_intents/ID/confirm": {"off_session", "expand"},
    "POST payment_intents/ID/cancel": set(),
    "POST refunds": {"payment_intent", "amount", "metadata"},
    "GET checkout/sessions": _LIST | {"status"},
    "GET payment_intents": _LIST,
    "GET payouts": _LIST | {"arrival_date"},
    "GET balance_transactions": _LIST | {"payout"},
    "GET refunds": _LIST | {"payment_intent"},
    "GET disputes": _LIST | {"payment_intent"},
    "GET events": _LIST | {"types"},
}


class Outage(StrEnum):
    DOWN = auto()  # Hangs up, having done nothing.
    SLOW = auto()
    THROTTLED = auto()  # 429.
    FAILING = auto()  # 500, having done nothing. The idempotency key replays it.
    FAILING_AFTER = auto()  # 500, having done the work.
    FAILING_LATE = auto()  # 500, and does the work later. The idempotency key still replays the 500.
    ANSWER_LOST = auto()  # Hangs up, having done the work.


class Answer(NamedTuple):
    status: int
    body: bytes
    replayed: bool = False


class Api:
    def __init__(self, account: Account, secret_key: str, calls_per_second: float, latency: float) -> None:
        self.calls_per_second = calls_per_second  # To each endpoint.
        self.latency = latency
        self.slow_seconds = 3.0
        self.late_seconds: float | None = 3.0  # For FAILING_LATE. With None, the work waits for `catch_up`.
        self.outage: Outage | None = None
        self.outage_at: str | None = None  # The only endpoint that the outage hits, such as "POST refunds".
        self.managed_payments = True  # The account's default for a session, as on Stripe's newer accounts.
        self.forbidden: set[str] = set()  # The endpoints that a restricted key has no permission for.
        self.calls: Counter[tuple[str, int]] = Counter()  # By endpoint and status.
        self._account = account
        self._late: list[tuple[str, str, Object]] = []
        self._secret_key = secret_key
        self._spent: dict[str, tuple[float, float]] = {}
        self._answers: dict[str, tuple[tuple[str, str], Answer]] = {}

    def answer(self, method: str, path: str, form: str, authorization: str, key: str | None) -> Answer | None:
        """None means that the connection breaks."""
        endpoint = f"{method} {OBJECT_ID.sub('ID', path.removeprefix('/v1/'))}"
        outage = self.outage if self.outage_at in (None, endpoint) else None
        if outage == Outage.DOWN:
            return None
        with self._account.lock:
            if authorization != f"Bearer {self._secret_key}":
                answer = _refusal(ApiError(401, "Invalid API key provided."))
            elif endpoint in self.forbidden:
                answer = _refusal(ApiError(403, "The provided key does not have the required permissions."))
            elif outage == Outage.THROTTLED or not self._admit(endpoint):
                answer = _refusal(ApiError(429, "Too many requests.", "rate_limit"))
            else:
                answer = self._once(key if method == "POST" else None, endpoint, path, form, outage)
            self.calls[endpoint, answer.status] += 1
        time.sleep(self.slow_seconds if outage == Outage.SLOW else self.latency)
        return None if outage == Outage.ANSWER_LOST else answer

    def catch_up(self) -> None:
        """Carry out the calls that FAILING_LATE has put off, as far as they still can be."""
        with self._account.lock:
            late, self._late = self._late, []
            for call in late:
                with suppress(ApiError):
                    self._do(*call)

    def _admit(self, endpoint: str) -> bool:
        """Token buckets that hold one second's calls."""
        now, spent = time.monotonic(), {}
        for bucket, rate in ((endpoint, self.calls_per_second), ("all", self.calls_per_second * ALL_ENDPOINTS)):
            used, at = self._spent.get(bucket, (0.0, now))
            spent[bucket] = max(0.0, used - (now - at) * rate) + 1, now
            if spent[bucket][0] > rate:
                return False
        self._spent |= spent
        return True

    def _once(self, key: str | None, endpoint: str, path: str, form: str, outage: Outage | None) -> Answer:
        if key in self._answers:
            request, answer = self._answers[key]
            if request == (path, form):
                return answer._replace(replayed=True)
            return _refusal(ApiError(400, "This key was used with other parameters.", type="idempotency_error"))
        if endpoint not in PARAMETERS:
            return _refusal(ApiError(404, f"Unrecognized request URL ({endpoint})."))
        parameters = _nested(form)
        if unknown := parameters.keys() - PARAMETERS[endpoint]:
            return _refusal(ApiError(400, f"Received unknown parameter: {min(unknown)}", "parameter_unknown"))
        try:
            if outage == Outage.FAILING_LATE and endpoint.startswith("POST"):
                self._late.append((endpoint, path, parameters))
                later(self.late_seconds, self.catch_up)
            if outage == Outage.FAILING_AFTER:
                with suppress(ApiError):
                    self._do(endpoint, path, parameters)
            if outage in (Outage.FAILING, Outage.FAILING_AFTER, Outage.FAILING_LATE):
                raise ApiError(500, "An unknown error occurred.", type="api_error")
            answer = Answer(200, orjson.dumps(self._do(endpoint, path, parameters)))
        except (LookupError, ValueError, TypeError, AttributeError) as error:
            return _refusal(ApiError(400, f"Missing or invalid parameter: {error}"))
        except ApiError as error:
            answer = _refusal(error)
        if key:
            self._answers[key] = (path, form), answer
        return answer

    def _do(self, endpoint: str, path: str, parameters: Object) -> Object:
        account, expand = self._account, list(parameters.get("expand", {}).values())
        if any(each.count(".") >= DEEPEST_EXPANSION for each in expand):
            raise ApiError(400, f"You cannot expand more than {DEEPEST_EXPANSION} levels of a property.")
        id = found[0] if (found := OBJECT_ID.search(path)) else ""
        kind = endpoint.split()[1].removesuffix("/ID").removesuffix("s").replace("/", ".")
        match endpoint:
            case "POST checkout/sessions":
                self._check_managed_payments(parameters)
                done = account.create_session(parameters)
            case "POST checkout/sessions/ID/expire":
                done = account.expire(id)
            case "POST payment_methods/ID/detach":
                done = account.detach(id)
            case "POST payment_intents":
                done = account.create_intent(parameters)
            case "POST payment_intents/ID/confirm":
                if not is_true(parameters["off_session"]):
                    raise ValueError("off_session")
                done = account.confirm(id)
            case "POST payment_intents/ID/cancel":
                done = account.cancel(id)
            case "POST refunds":
                amount = int(parameters["amount"]) if "amount" in parameters else None
                done = account.refund(parameters["payment_intent"], amount, parameters.get("metadata"))
            case _:
                done = account.get(kind, id) if id else self._list(kind, path, parameters)
        done = shown(done)
        for each in expand:
            self._expand(done, each.split("."))
        return done

    def _check_managed_payments(self, parameters: Object) -> None:
        asked = parameters.get("managed_payments", {}).get("enabled")
        if not (self.managed_payments if asked is None else is_true(asked)):
            return
        if refused := parameters.keys() & NOT_WITH_MANAGED_PAYMENTS:
            raise ApiError(400, f"Unsupported parameter with Managed Payments: {min(refused)}.")
        if any("tax_code" not in line["price_data"]["product_data"] for line in parameters["line_items"].values()):
            raise ApiError(400, "Managed Payments needs a tax code on every product.")

    def _list(self, kind: str, path: str, parameters: Object) -> Object:
        if not 1 <= (limit := int(parameters.get("limit", 10))) <= 100:
            raise ValueError("limit")
        every: Reversible[Object] = self._account.objects[kind].values()
        if intent_id := parameters.get("payment_intent"):
            every = self._account.of_intent(kind, intent_id)
        elif payout_id := parameters.get("payout"):
            every = self._account.paid_out_in(payout_id)
        newest_first: Iterable[Object] = reversed(every)
        if kind == "event":
            newest_first = (each for each in newest_first if each["created"] > time.time() - EVENTS_KEPT_SECONDS)
        if after := parameters.get("starting_after"):
            newest_first = itertools.islice(
                itertools.dropwhile(lambda each: each["id"] != after, newest_first), 1, None
            )
        return _page(path, filter(_matcher(parameters), newest_first), limit)

    def _expand(self, subject: Object, path: list[str]) -> None:
        name, *rest = path
        if name == "data":
            children = subject["data"]
        elif name == "refunds" and subject["object"] == "charge":
            refunds = reversed(self._account.of_intent("refund", subject["payment_intent"]))
            subject[name] = _page(f"/v1/charges/{subject['id']}/refunds", refunds, EMBEDDED_LIST)
            children = [subject[name]]
        else:
            kinds = [self._account.objects[kind] for kind in EXPANDABLE[name]]
            if isinstance(id := subject.get(name), str):
                subject[name] = shown(ChainMap(*kinds)[id])
            children = [subject[name]] if subject.get(name) else []
        for child in children if rest else ():
            self._expand(child, rest)


def _matcher(filters: Object) -> Callable[[Object], bool]:
    time_field = "arrival_date" if "arrival_date" in filters else "created"
    period, types = filters.get(time_field, {}), set(filters.get("types", {}).values())
    start, end = int(period.get("gte", 0)), int(period.get("lt", 2**62))
    return lambda each: (
        start <= each[time_field] < end
        and (not types or each["type"] in types)
        and filters.get("status") in (None, each.get("status"))
    )


def _page(url: str, objects: Iterable[Object], limit: int) -> Object:
    found = [shown(each) for each in itertools.islice(objects, limit + 1)]
    return {"object": "list", "url": url, "data": found[:limit], "has_more": len(found) > limit}


def _nested(form: str) -> Object:
    """`a[0][b]=c` becomes {"a": {"0": {"b": "c"}}}."""
    parameters: Object = {}
    for name, value in parse_qsl(form):
        *parents, last = name.replace("]", "").split("[")
        within = parameters
        for parent in parents:
            within = within.setdefault(parent, {})
        within[last] = value
    return parameters


def _refusal(error: ApiError) -> Answer:
    return Answer(error.status, orjson.dumps(error.body))
