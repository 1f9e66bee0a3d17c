"""`seckill export payouts`, against the stand-in."""

import csv
import io
import json
from decimal import Decimal

import httpx
import openpyxl
import pytest
from django.core.management import CommandError, call_command

from payments.providers import provider
from payments.providers.base import ProviderError, Purchase
from payments.providers.stripe import client
from sandbox.stripe_stand_in import Outage
from tests.integration import by_hand


@pytest.fixture
def export(tmp_path, monkeypatch):
    """Returns the rows, and what the command said."""
    monkeypatch.setattr(client, "PAGE_SIZE", 2)

    def run(*arguments):
        said, file = io.StringIO(), tmp_path / "payouts.jsonl"
        call_command("export", "payouts", "--output", file, *arguments, stderr=said)
        return [json.loads(line) for line in file.read_text().splitlines()], said.getvalue()

    return run


def sale(account, amount=100):
    """Of another program."""
    purchase = Purchase("theirs", 1, Decimal(amount), "USD", "A", 1, "http://127.0.0.1")
    return account.pay(provider().open(purchase, str(len(account.objects["charge"]))).ref, metadata={})


def test_each_movement_stands_beside_its_order_and_they_add_up(shop, export, tmp_path):
    by_hand.item(2)
    account, (first, first_intent), (second, second_intent) = shop.account, shop.buy(), shop.buy(goods_id=2)
    refund, dispute, theirs = account.refund(first_intent, 250), account.dispute(second_intent), sale(account)
    assert httpx.post(f"{shop.stripe.url}/dashboard", data={"action": "pay_out"}, trust_env=False).status_code == 303
    [payout] = account.objects["payout"].values()
    rows, said = export()
    assert {(row["type"], row["gross"], row["fee"], row["net"], row["orderSn"]) for row in rows} == {
        ("charge", "10.00", "0.59", "9.41", first),
        ("charge", "10.00", "0.59", "9.41", second),
        ("charge", "100.00", "3.20", "96.80", None),
        ("refund", "-2.50", "0.00", "-2.50", first),
        ("dispute", "-10.00", "15.00", "-25.00", second),
        ("fee", "-0.06", "0.00", "-0.06", None),
    }
    assert {row["providerRef"] for row in rows} > {first_intent, second_intent, theirs, refund["id"], dispute["id"]}
    assert {(row["payoutId"], row["currency"]) for row in rows} == {(payout["id"], "USD")}
    assert f"{payout['id']} of 88.06 USD in 6 rows" in said

    for kind in "csv", "xlsx":
        call_command("export", "payouts", "--output", tmp_path / f"p.{kind}", stderr=io.StringIO())
    headings, *lines = csv.reader((tmp_path / "p.csv").read_text().splitlines())
    assert headings == ["payoutId", "arrivesAt", "type", "gross", "fee", "net", "currency", "orderSn", "providerRef"]
    assert sum(Decimal(line[5]) for line in lines) == Decimal("88.06")
    assert openpyxl.load_workbook(tmp_path / "p.xlsx").active.max_row == 7


def test_the_period_goes_by_arrival_and_amounts_are_in_the_payout_s_currency(shop, export):
    account = shop.account
    account.settles_in, account.exchange_rate = "jpy", 1.5
    for day in 1, 2, 3:
        sale(account)
        account.pay_out()["arrival_date"] = day * 24 * 3600
    rows, _ = export("--from", "1970-01-03", "--to", "1970-01-04")
    assert [(row["arrivesAt"][:10], row["gross"], row["currency"]) for row in rows if row["type"] == "charge"] == [
        ("1970-01-03", "15000.00", "JPY")
    ]


def test_a_manual_payout_is_named_and_a_failed_one_s_orders_come_with_the_next(shop, export):
    account, (order_sn, _) = shop.account, shop.buy()
    account.fail_payout(failed := account.pay_out()["id"])
    manual, last = account.pay_out(300)["id"], account.pay_out()["id"]
    rows, said = export()
    assert [(row["payoutId"], row["type"], row["net"], row["orderSn"]) for row in rows] == [
        (manual, "not_itemised", "3.00", None),
        (last, "payout", "-3.00", None),
        (last, "fee", "-0.02", None),
        (last, "charge", "9.41", order_sn),
    ]
    assert f"{failed} of 9.39 USD failed" in said
    assert f"{manual} of 3.00 USD is not itemised: it is a manual payout." in said


def test_rows_that_do_not_add_up_fail_the_command(shop, export):
    sale(shop.account)
    payout = shop.account.pay_out()
    payout["amount"] += 1
    with pytest.raises(CommandError, match=f"do not add up.*{payout['id']}"):
        export()


def test_what_cannot_be_exported_is_refused_and_leaves_no_file(shop, export, settings, tmp_path):
    with pytest.raises(CommandError, match="no --user"):
        export("--user", "ann")
    shop.stripe.api.outage = Outage.DOWN
    with pytest.raises(ProviderError, match="does not answer"):
        export()
    settings.PAYMENT_PROVIDER = "balance"
    with pytest.raises(CommandError, match="no payouts"):
        export()
    assert not list(tmp_path.glob("*payouts*"))
