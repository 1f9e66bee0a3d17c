"""Drops, raffles and waiting lists over HTTP, served by the real workers."""

import hashlib
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from operations import draw_check
from tests.acceptance.shop import support
from tests.acceptance.shop.support import as_buyer, new_buyer, new_item, problem
from tests.harness import wait_until
from tests.integration.line.support import by_the_rule


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def new_drop(shop, **terms):
    drop_id = new_item(shop)  # Only for a number that no other test has.
    assert shop.api.put(f"/api/drops/{drop_id}", json={"name": "Shoe", **terms}).status_code == 201
    return drop_id


def enter(client, item, buyer, **fields):
    return client.post("/api/entries", json={"goodsId": item, "userId": buyer, **fields})


def pages(client, path, **parameters):
    cursor = ""
    while cursor is not None:
        page = client.get(path, params={**parameters, "cursor": cursor}).json()
        yield page["items"]
        cursor = page["nextCursor"]


def test_a_drop_shows_its_listed_items_and_can_be_put_back(shop, anonymous):
    drop_id = new_drop(shop, limitPerUser=1)
    hidden = new_item(shop, dropId=drop_id, listed=False)
    assert problem(anonymous.get(f"/api/drops/{drop_id}")) == (404, "drop_not_found")
    shown = new_item(shop, dropId=drop_id)

    drop = anonymous.get(f"/api/drops/{drop_id}").json()
    changed = shop.api.put(f"/api/drops/{drop_id}", json={**drop, "limitPerUser": None})

    assert (drop["name"], drop["limitPerUser"], [item["id"] for item in drop["items"]]) == ("Shoe", 1, [shown])
    assert (changed.status_code, changed.json()["limitPerUser"]) == (200, None)
    whole = shop.api.get(f"/api/drops/{drop_id}").json()
    assert ({item["id"] for item in whole["items"]}, "terms" in whole, "terms" in drop) == (
        {hidden, shown},
        True,
        False,
    )
    assert problem(anonymous.get("/api/drops/404")) == (404, "drop_not_found")


def test_a_drops_limit_holds_over_two_web_processes(shop):
    drop_id = new_drop(shop, limitPerUser=1)
    sizes = [new_item(shop, dropId=drop_id) for _ in range(8)]
    buyers = [new_buyer() for _ in range(5)]

    replies = support.at_once(shop.stack.urls, [support.ordering(size, buyer) for buyer in buyers for size in sizes])

    assert support.outcomes(replies) == {202: 5, "limit_reached": 35}


def test_a_raffle_is_drawn_served_and_can_be_checked_by_anyone(shop, anonymous):
    item = new_item(shop, stock=3, line="raffle", startsAt=in_seconds(3600))
    commitment = shop.item(item)["drawCommitment"]
    requests = [("POST", "/api/entries", {"goodsId": item, "userId": new_buyer()}, "") for _ in range(1050)]
    entries = [
        reply.json()
        for at in range(0, 1050, 150)
        for reply in support.at_once(shop.stack.urls, requests[at : at + 150])
    ]
    assert {(entry["status"], entry["position"]) for entry in entries} == {("waiting", None)}
    assert problem(anonymous.get(f"/api/goods/{item}/draw")) == (409, "not_drawn")
    assert problem(support.order(shop.api, item, new_buyer())) == (409, "entry_required")

    shop.api.put(f"/api/goods/{item}", json={"startsAt": in_seconds(0.2)}).raise_for_status()
    wait_until(lambda: shop.item(item)["waiting"] == 1047)

    seed = shop.item(item)["drawSeed"]
    assert hashlib.sha256(seed.encode()).hexdigest() == commitment
    drawn = by_the_rule([entry["entryId"] for entry in entries], seed)
    assert list(pages(anonymous, f"/api/goods/{item}/draw")) == [drawn[:1000], drawn[1000:]]
    [served] = pages(shop.api, "/api/entries", goodsId=item, status="served")
    assert sorted((entry["position"], entry["entryId"]) for entry in served) == list(enumerate(drawn[:3], 1))
    listed = [entry["entryId"] for page in pages(shop.api, "/api/entries", goodsId=item) for entry in page]
    assert listed == sorted(drawn, reverse=True)

    checked = shop.seckill(
        "verify_draw", "--url", shop.url, str(item), "--commitment", commitment, "--entry", drawn[-1]
    )
    assert "All 1,050 entries stand in the order" in checked.stdout
    assert "has position 1,050" in checked.stdout


@pytest.mark.skipif(not all(map(shutil.which, ["curl", "jq", "sha256sum"])), reason="needs curl, jq and sha256sum")
@pytest.mark.parametrize("rule", ["sealed", "unsealed"])
def test_the_manuals_shell_lines_and_verify_draw_check_each_rule(shop, tmp_path, rule):
    item = new_item(shop, stock=0, line="raffle", startsAt=in_seconds(3600))
    with shop.connect("orders") as orders:
        orders.execute("UPDATE goods SET draw_rule = %s WHERE id = %s", [rule, item])
    for _ in range(12):
        enter(shop.api, item, new_buyer()).raise_for_status()
    shop.api.put(f"/api/goods/{item}", json={"startsAt": in_seconds(0.2)}).raise_for_status()
    wait_until(lambda: shop.item(item)["drawSeed"])
    [script] = re.findall(r"```sh\n(ITEM=.*?)```", (Path(__file__).parents[3] / "docs/drops.md").read_text(), re.DOTALL)

    env = {"PATH": os.environ["PATH"], "URL": shop.url}
    printed = subprocess.check_output(["sh", "-c", script.replace("/42", f"/{item}")], env=env, cwd=tmp_path, text=True)

    shown = shop.item(item)
    commitment, entries_hash, verdict = (line.removesuffix("  -") for line in printed.splitlines())
    assert (commitment, verdict) == (shown["drawCommitment"], "in order")
    assert shown["entriesHash"] == (entries_hash if rule == "sealed" else None)
    assert len((tmp_path / "ids").read_text().split()) == 12
    *_, last = draw_check.verify(shop.url, item, draw_check.Saved(commitment, rule=rule), None)
    assert last.startswith("All 12 entries stand in the order")


def test_the_manuals_raffle_is_entered_with_details_kept_from_a_fake_and_called_off(shop, anonymous):
    drop_id, buyer = new_drop(shop), new_buyer()
    terms = {"price": "180.00", "shipping": "5.00", "line": "raffle", "startsAt": in_seconds(3600)}
    sizes = [{"id": 10**9 + drop_id, "sku": f"{drop_id}-42", "name": "Runner", "stock": 5}]
    [item] = [
        each["id"] for each in shop.api.put(f"/api/drops/{drop_id}", json={**terms, "sizes": sizes}).json()["items"]
    ]
    details = {"reference": "r-1", "shipTo": {"city": "Köln"}, "metadata": {"app": "ios"}}

    def as_the_buyer(path, **body):
        return anonymous.post(f"/api/entries{path}", json=body, headers=as_buyer(buyer))

    assert problem(as_the_buyer("", goodsId=item, shipping="0.00")) == (403, "forbidden")
    assert "shipTo.planet" in as_the_buyer("", goodsId=item, shipTo={"planet": "Mars"}).json()["detail"]
    entry = as_the_buyer("", goodsId=item, **details).json()
    assert entry == entry | details | {"price": "180.00", "shipping": "5.00"}
    cancel = f"/{entry['entryId']}/cancel"
    assert problem(as_the_buyer(cancel, bar=True)) == (403, "forbidden")
    barred = shop.api.post(f"/api/entries{cancel}", json={"bar": True, "reason": "Fake."}).json()
    assert (barred["cancelledBy"], barred["reason"]) == ("shop", "Fake.")
    assert problem(as_the_buyer("", goodsId=item)) == (409, "invalid_state")

    other = enter(shop.api, item, new_buyer(), shipping=25).json()
    assert shop.api.put(f"/api/goods/{item}", json={"endsAt": in_seconds(0)}).json()["calledOff"]
    ended = shop.api.get(f"/api/entries/{other['entryId']}?wait=30").json()
    assert (ended["status"], ended["shipping"]) == ("ended", "25.00")


def test_only_the_shop_gives_identities_and_a_shop_with_balances_takes_no_card(shop, anonymous):
    item, buyer = new_item(shop, line="raffle", startsAt=in_seconds(3600)), new_buyer()
    own = anonymous.post("/api/entries", json={"goodsId": item, "identities": ["home"]}, headers=as_buyer(buyer))
    assert problem(own) == (403, "forbidden")
    assert problem(enter(shop.api, item, buyer, identities=list("abcdef"))) == (422, "invalid_request")
    assert enter(shop.api, item, buyer, identities=["home", "home"]).status_code == 202
    duplicate = enter(shop.api, item, new_buyer(), identities=["work", "home"])
    assert (problem(duplicate), buyer in duplicate.text) == ((409, "duplicate_entry"), False)

    for refused in (
        enter(shop.api, item, new_buyer(), cardToken="any"),
        shop.api.post("/api/orders", json={"goodsId": item, "userId": buyer, "cardToken": "any"}),
        shop.api.put(f"/api/goods/{item}", json={"requiresCard": True}),
    ):
        assert (refused.status_code, "pay from balances" in refused.json()["detail"]) == (422, True)


def test_the_next_in_line_is_woken_with_an_order_when_a_buyer_cancels(shop, anonymous):
    item, buyer = new_item(shop, stock=1, line="waitlist"), new_buyer(shop, "10")
    first = support.order_in(shop, "pay_failed", item, new_buyer())
    me = as_buyer(buyer)
    entry = anonymous.post("/api/entries", json={"goodsId": item}, headers=me).json()
    path = f"/api/entries/{entry['entryId']}"
    assert (entry["userId"], entry["position"], entry["ahead"]) == (buyer, 1, 0)
    assert anonymous.get(f"{path}?wait=0.1", headers=me).json() == entry

    with ThreadPoolExecutor(1) as background:
        held = background.submit(anonymous.get, f"{path}?wait=30", headers=me)
        support.change(shop, first, "cancel")
        assert problem(support.order(shop.api, item, new_buyer())) == (409, "sold_out")
        served = held.result().json()

    assert shop.wait_for_status(served["orderSn"], "paid")["userId"] == buyer
    assert problem(anonymous.post(f"{path}/cancel", headers=me)) == (409, "invalid_state")


def test_a_buyer_sees_and_cancels_only_their_own_entries(shop, anonymous):
    items, ann, bob = [new_item(shop, stock=0, line="waitlist") for _ in range(2)], new_buyer(), new_buyer()
    older, newer = (enter(shop.api, item, ann).json() for item in items)
    path = f"/api/entries/{older['entryId']}"

    def listed(buyer, **parameters):
        return anonymous.get("/api/entries", params=parameters, headers=as_buyer(buyer)).json()["items"]

    assert problem(anonymous.get(path, headers=as_buyer(bob))) == (404, "entry_not_found")
    assert problem(anonymous.post(f"{path}/cancel", headers=as_buyer(bob))) == (404, "entry_not_found")
    assert problem(anonymous.get("/api/entries/nonsense", headers=as_buyer(bob))) == (404, "entry_not_found")
    assert problem(anonymous.get(f"/api/entries?userId={ann}", headers=as_buyer(bob))) == (403, "forbidden")
    assert (listed(ann), listed(bob)) == ([newer, older], [])
    assert listed(ann, goodsId=items[0]) == listed(ann, cursor=newer["entryId"]) == [older]
    cancelled = anonymous.post(f"{path}/cancel", headers=as_buyer(ann))
    assert (cancelled.status_code, cancelled.json()["status"]) == (202, "cancelled")
    assert listed(ann, status="waiting") == [newer]


def test_an_unlisted_item_has_no_line_and_no_draw_for_a_buyer(shop, anonymous):
    item = new_item(shop, line="raffle", startsAt=in_seconds(3600), listed=False)

    entered = anonymous.post("/api/entries", json={"goodsId": item}, headers=as_buyer(new_buyer()))

    assert problem(entered) == problem(anonymous.get(f"/api/goods/{item}/draw")) == (404, "goods_not_found")
    assert enter(shop.api, item, new_buyer()).status_code == 202


def test_what_would_spoil_a_raffle_gets_a_clear_answer_and_loses_no_entry(shop):
    item = new_item(shop, line="raffle", startsAt=in_seconds(3600), limitPerUser=2)
    entry = enter(shop.api, item, new_buyer()).json()

    def put(goods_id=item, **terms):
        return problem(shop.api.put(f"/api/goods/{goods_id}", json=terms))

    assert problem(enter(shop.api, item, new_buyer(), quantity=3)) == (409, "limit_reached")
    assert problem(enter(shop.api, item, new_buyer(), quantity=10_001)) == (422, "invalid_request")
    assert put(dropId=404) == put(startsAt=None) == put(line="lottery") == (422, "invalid_request")
    assert put(new_item(shop), line="raffle") == (422, "invalid_request")
    assert put(line="waitlist") == put(line=None) == put(startsAt=in_seconds(-3600)) == (409, "invalid_state")
    assert shop.api.get(f"/api/entries?goodsId={item}").json()["items"] == [entry]
