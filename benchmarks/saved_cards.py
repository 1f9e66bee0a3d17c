"""A raffle whose winners are charged on saved cards, the same raffle on pay pages, and entering with a card."""

import asyncio
import secrets
import time
from collections.abc import Iterable, Iterator
from functools import cache
from uuid import uuid4

from django.conf import settings

from benchmarks import wrk
from benchmarks.checkout import LATENCY_SECONDS, LIMIT, RESENT
from benchmarks.lines import MAKE_A_DROP, MAKE_A_RAFFLE, START_SOON, fill_the_raffles
from benchmarks.sales import Sale, Unsound, sale
from benchmarks.throughput import Figures
from common import card_tokens
from sandbox.embedded.servers import Servers
from sandbox.load import checkout
from sandbox.load.client import Connection, Target, share_out
from sandbox.stripe_stand_in import StandIn, cards

# A real raffle gives hours, so each round of winners who do not pay would add hours.
PAY_WITHIN_SECONDS = 30
CARDS_THAT_DECLINE, WINNERS_WHO_LEAVE = 1, 4  # Of ten.
TOKENS_PER_SECOND = 50_000  # More than can enter.
CHARGE, PAGE = "POST payment_intents/ID/confirm", "POST checkout/sessions"

STORE_CARDS = """
    INSERT INTO card (id, user_id, provider_ref, status, created_at, key_number, failures)
    SELECT *, 'saved', now(), 1, 0 FROM unnest(%s::uuid[], %s::text[], %s::text[])
"""
GIVE_EACH_A_CARD = """
    UPDATE entries SET card_id = gen_random_uuid(), identities = ARRAY[gen_random_uuid()];
    INSERT INTO entry_identity (hash, entry_id) SELECT identities[1], entry_id FROM entries ORDER BY 1
"""
SOLD_AND_SECONDS = "SELECT sold, extract(epoch FROM clock_timestamp() - starts_at)::float8 FROM goods"
SOLD_TO_THE_FIRST_WINNERS = "SELECT count(paid_at) FROM (SELECT * FROM orders ORDER BY order_sn LIMIT %(units)s) AS o"


def raffle(servers: Servers, entrants: int, *, saved: bool) -> Figures:
    """From `startsAt` until 90% of the units are sold. Saving the cards is not timed, so they are stored directly."""
    units = entrants // 10
    with (
        StandIn(calls_per_second=LIMIT, latency=LATENCY_SECONDS) as stripe,
        sale(servers, stripe.environment({"SECKILL_PAY_WITHIN_SECONDS": str(PAY_WITHIN_SECONDS)}) | _key()) as running,
    ):
        running.open(buyers=0, stock=units)
        running.orders.execute(MAKE_A_RAFFLE, {"raffles": 1})
        tokens = dict(_save_cards(running, stripe, entrants)) if saved else {}
        stripe.notify(running.stack.url)
        running.stack.start()
        target = Target(running.stack.url, running.stack.service_key)
        asyncio.run(_enter(target, ((f"b{n}", tokens.get(f"b{n}")) for n in range(entrants))))
        running.orders.execute(START_SOON)
        seconds, rate = asyncio.run(_watch(running, stripe, target, units, CHARGE if saved else PAGE))
        figures = {
            "s until 90% is sold": seconds,
            "% sold to the first winners": 100 * running.row(SOLD_TO_THE_FIRST_WINNERS, units=units)[0] / units,
            "% of the limit": 100 * rate / LIMIT,
            "resent": running.row(RESENT)[0],
        }
        running.orders.execute("UPDATE goods SET paused = true")
        running.wait_until_settled()
    return figures


def entry_rate(servers: Servers, seconds: int, earlier: int, *, with_cards: bool) -> Figures:
    """Into a drop that has `earlier` entries, each with a card of its own."""
    with StandIn() as stripe, sale(servers, stripe.environment() | _key()) as running:
        running.open(buyers=0, stock=5000)
        running.orders.execute(MAKE_A_DROP)
        fill_the_raffles(running, 1, earlier)
        running.orders.execute(GIVE_EACH_A_CARD)
        running.orders.execute("VACUUM ANALYZE entries, entry_identity")
        buyers, entrants = TOKENS_PER_SECOND * seconds, running.stack.log_dir / "entrants"
        with entrants.open("w") as file:
            for user_id in (f"b{n * wrk.STRIDE % buyers}" for n in range(buyers)):
                token = f',"cardToken":"{card_tokens.issue(user_id, str(uuid4()), user_id)}"' if with_cards else ""
                file.write(f',"userId":"{user_id}"{token}\n')
        with servers.postgres.connect() as superuser:
            superuser.execute("CHECKPOINT")
        running.stack.start()
        url = f"{running.stack.url}/api/entries"
        load = wrk.order(url, running.stack.service_key, seconds=seconds, buyers=buyers, fields=entrants)
        [stored] = running.row("SELECT count(*) FROM entries WHERE (card_id IS NOT NULL) = %(cards)s", cards=with_cards)
        if load.refusals or load.failures or stored - earlier * with_cards < load.answers:
            raise Unsound(f"Not every entry was accepted and stored: {load}, and {stored} stored")
    return {"entries/s": load.rate}


@cache
def _key() -> dict[str, str]:
    """A setting that this process shares with the sale, so that it can make card tokens."""
    shared = {"SECKILL_SECRET_KEY": secrets.token_hex(32)}
    settings.configure(SECRET_KEY=shared["SECKILL_SECRET_KEY"])
    return shared


def _save_cards(running: Sale, stripe: StandIn, count: int) -> Iterator[tuple[str, str]]:
    """Each buyer's id and token."""
    ids, users = [str(uuid4()) for _ in range(count)], [f"b{n}" for n in range(count)]
    numbers = (cards.DECLINED_LATER if n % 10 < CARDS_THAT_DECLINE else cards.PAYS for n in range(count))
    refs = ["/".join(stripe.account.add_card(number)) for number in numbers]
    running.payments.execute(STORE_CARDS, [ids, users, refs])
    return ((user_id, card_tokens.issue(user_id, id, id)) for id, user_id in zip(ids, users, strict=True))


async def _enter(target: Target, entrants: Iterable[tuple[str, str | None]]) -> None:
    async def enter(connection: Connection, entrant: tuple[str, str | None]) -> None:
        request = target.encode("POST", "/api/entries", {"goodsId": 1, "userId": entrant[0], "cardToken": entrant[1]})
        if (reply := await connection.send(request, 60)).status != 202:
            raise Unsound(f"An entry was refused: {reply.json()}")

    await share_out(entrants, enter, [target], 200)


async def _watch(running: Sale, stripe: StandIn, target: Target, units: int, endpoint: str) -> tuple[float, float]:
    """The seconds until 90% is sold, and the calls a second from the first winner's call to the `units`th."""

    def calls() -> int:
        return stripe.api.calls[endpoint, 200] + stripe.api.calls[endpoint, 402]

    def will_pay(order: dict[str, str]) -> bool:
        return int(order["userId"].removeprefix("b")) % 10 >= WINNERS_WHO_LEAVE

    paying = asyncio.create_task(checkout.keep_paying(target, stripe, will_pay))
    before, deadline = calls(), time.monotonic() + 10 * (PAY_WITHIN_SECONDS + units / LIMIT)
    first = last = (0.0, 0)
    while time.monotonic() < deadline:
        (sold, seconds), made = running.row(SOLD_AND_SECONDS), calls() - before
        first = first if first[1] else (seconds, made)
        last = (seconds, made) if last[1] < units else last
        if sold >= 0.9 * units:
            paying.cancel()
            return seconds, (last[1] - first[1]) / (last[0] - first[0])
        await asyncio.sleep(0.1)
    raise Unsound("The raffle did not sell 90% of its units.")
