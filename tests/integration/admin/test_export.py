import csv
import html
import io
import json
import re
import tempfile
from datetime import datetime, timedelta
from decimal import Decimal
from urllib.parse import urljoin

import openpyxl
import pytest
from django.db import OperationalError
from django.utils import timezone

from benchmarks import history
from operations import exporting
from operations.audit import audit
from operations.exporting import Period, export, formats, parse_moment, xlsx
from operations.exporting.columns import Column, Kind
from orders.after_sale import adjusting
from orders.line import entering
from orders.models import Order
from orders.numbers import new_order_sns
from orders.settling import changes
from payments import accounts
from payments.models import REPEATABLE_BY_CARD, Pay, TranType
from tests.integration.admin.support import LEDGER, ORDERS, answer, declined, form_of, item, paid, placed
from tests.integration.by_hand import place_cart


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        *((text, f"'{text}") for text in ("=1+1", "+1", "-1", "@SUM(A1)", " =1", '"=1', "＝1", "'quoted")),
        ("a;=1+1", "a;'=1+1"),
        ("\t=1", "'\t'=1"),
        ("a\n@b", "a\n'@b"),
        *((text, text) for text in ("u-17", "ann@example.com", "茶; 咖啡", "")),
    ],
)
def test_text_never_starts_a_formula(text, cell):
    assert formats.defused_text(text) == cell


def test_the_command_writes_exact_amounts_and_totals(databases):
    item()
    refunded = paid("=茶,1")
    changes.refund([refunded])
    answer(refunded, "reverse:1")
    paid(reference='@cart "7"'), declined()
    for amount in ("999999999999.99", "-0.10"):
        accounts.top_up("rich", Decimal(amount))

    payments = databases.seckill("export", "payments", env={"PYTHONIOENCODING": "ascii"})
    assert [(row["type"], row["status"], row["userId"], row["amount"]) for row in rows_of(payments.stdout)] == [
        ("top_up", "succeeded", "'=茶,1", "10.00"),
        ("charge", "succeeded", "'=茶,1", "10.00"),
        ("refund", "succeeded", "'=茶,1", "10.00"),
        ("top_up", "succeeded", "ann", "10.00"),
        ("charge", "succeeded", "ann", "10.00"),
        ("charge", "declined", "nobody", "10.00"),
        ("top_up", "succeeded", "rich", "999999999999.99"),
        ("top_up", "succeeded", "rich", "-0.10"),
    ]
    assert payments.stderr.splitlines()[1:4] == [
        "  charges: 20.00 in 2 rows",
        "  refunds: 10.00 in 1 row",
        "  top-ups: 1000000000019.89 in 4 rows",
    ]
    orders = databases.seckill("export", "orders", "--from", "2020-01-01", "--to", "2999-01-01T00:00+08:00")
    assert [(row["status"], row["reference"]) for row in rows_of(orders.stdout)] == [
        ("refunded", ""),
        ("paid", '\'@cart "7"'),
        ("pay_failed", ""),
    ]
    assert [(row["refundedAmount"], row["disputed"]) for row in rows_of(orders.stdout)] == [
        ("10.00", "false"),
        *[("0.00", "false")] * 2,
    ]
    assert "until 2998-12-31 16:00:00 UTC" in orders.stderr


@pytest.mark.parametrize("period", [("--from", "1/2/2030"), ("--from", "2030-01-01", "--to", "2030-01-01")])
def test_a_wrong_period_is_refused_in_one_line(databases, period):
    done = databases.seckill("export", "orders", *period, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)


@pytest.mark.parametrize(("table", "model"), [(exporting.ORDERS, Order), (exporting.PAYMENTS, Pay)])
def test_adjoining_periods_hold_every_row_once_across_pages(databases, monkeypatch, table, model):
    history.fill(databases.env, 200)
    monkeypatch.setattr(export, "PAGE_ROWS", 50)
    monkeypatch.setattr(export, "SUMMED_ROWS", 30)
    everything = [str(key) for key in model.objects.order_by("pk").values_list("pk", flat=True)]
    exact = model.objects.order_by("pk")[77].created_at
    for cut in (exact, exact + timedelta(microseconds=1)):
        halves = []
        for period in (Period(end=cut), Period(start=cut)):
            totals = table.no_totals()
            halves.append(
                [row[table.columns[0].heading] for row in rows_of(b"".join(table.file("csv", period, totals)).decode())]
            )
            assert totals.lines() == table.totals(period).lines()
            assert sum(total.rows for total in totals.lines()[:-1]) == len(halves[-1])
        assert halves[0] + halves[1] == everything
        assert len(halves[0]) == (77 if cut == exact else 78)


def test_the_admin_streams_the_file_and_shows_the_audits_totals(operator, databases):
    history.fill(databases.env, 120)
    download = operator.get(f"{ORDERS}export/", {"download": "1"})
    assert len(rows_of(b"".join(download.streaming_content).decode("utf-8-sig"))) == 120
    money = audit().totals["money"]
    shown = operator.get(f"{LEDGER}export/", {"totals": "1"})
    assert [total.amount for total in shown.context["totals"][:3]] == [
        money[name] for name in ("charged", "refunded", "toppedUp")
    ]
    assert money["charged"] in shown.text
    assert "is not a date or time" in operator.get(f"{LEDGER}export/", {"start": "soon", "download": "1"}).text


def test_card_entries_have_their_providers_id_and_every_type_has_a_total(databases, settings):
    settings.CURRENCY = "EUR"
    [order_sn] = new_order_sns(timezone.now(), 1)
    for kind in REPEATABLE_BY_CARD:
        Pay.objects.create(xid=order_sn, attempt=None, user_id="ann", amount=kind, trantype=kind, provider_ref="pi_1")
    rows = rows_of(
        b"".join(exporting.PAYMENTS.file("csv", Period(), totals := exporting.PAYMENTS.no_totals())).decode()
    )
    assert [row["type"] for row in rows] == ["refund", "late_payment", "failed_refund", "dispute", "dispute_won"]
    assert {(row["providerRef"], row["currency"], row["attempt"]) for row in rows} == {("pi_1", "EUR", "")}
    assert [total.amount for total in totals.lines()[:-1] if total.rows] == [row["amount"] for row in rows]
    assert set(exporting.PAYMENTS.groups) == {"decline", *(kind.name.lower() for kind in TranType)}


def test_an_empty_table_gives_the_headings(databases):
    assert b"".join(exporting.PAYMENTS.file("csv", Period())).decode().count("\n") == 1


@pytest.mark.parametrize(
    ("start", "end", "name"),
    [
        ("2026-12-26", "2026-12-27", "2026-12-26"),
        ("2026-12-26+08:00", "2026-12-26T16:00Z", "2026-12-26"),
        ("2026-12-26-05:00", "2027-01-01", "from-2026-12-26T1300-until-2027-01-01"),
    ],
)
def test_a_date_is_its_own_zones_midnight_or_else_the_shops(settings, start, end, name):
    settings.TIME_ZONE = "Asia/Shanghai"
    assert exporting.ORDERS.file_name(Period(parse_moment(start), parse_moment(end)), "csv") == f"orders-{name}.csv"


def test_today_is_the_shops_day(settings, monkeypatch):
    settings.TIME_ZONE = "Asia/Shanghai"
    monkeypatch.setattr(timezone, "now", lambda: datetime.fromisoformat("2030-01-31T17:30Z"))
    period = Period(parse_moment("today"))
    assert str(period) == "from 2030-02-01 00:00:00 Asia/Shanghai until now"
    assert period.in_file_name() == "from-2030-02-01-until-2030-02-01T0130"


def test_a_workbook_has_ids_as_text_and_amounts_and_times_as_such(databases, tmp_path):
    item()
    paid("007", reference="=1+1 <b> &")
    Order.objects.update(refunded_amount="2.50", dispute="open")
    shop = {"SECKILL_TIME_ZONE": "Asia/Shanghai", "SECKILL_CURRENCY": "CNY"}
    done = databases.seckill("export", "orders", "--format", "xlsx", "--output", tmp_path, env=shop)
    [file] = tmp_path.iterdir()
    assert (done.stdout, done.stderr.splitlines()[-1]) == ("", f"Written to {file}")
    assert "until now, in CNY:" in done.stderr

    row = {heading.value: cell for heading, cell in zip(*openpyxl.load_workbook(file).active.rows, strict=True)}
    assert list(row) == [column.heading for column in exporting.ORDERS.columns]
    shown = ("userId", "goodsId", "quantity", "amount", "currency", "refundedAmount", "disputed", "failureReason")
    assert [row[name].value for name in shown] == ["007", "1", 1, 10, "CNY", 2.5, "true", None]
    assert (row["reference"].data_type, row["reference"].value) == ("s", "=1+1 <b> &")
    local = Order.objects.get().created_at.replace(tzinfo=None) + timedelta(hours=8)
    assert abs(row["createdAt"].value - local) <= timedelta(milliseconds=1)
    assert "Asia/Shanghai" in row["createdAt"].number_format


@pytest.mark.parametrize(("count", "sizes"), [(0, [0]), (3, [3]), (7, [3, 3, 1])])
def test_rows_beyond_a_sheet_go_on_further_sheets(monkeypatch, count, sizes):
    monkeypatch.setattr(xlsx, "SHEET_ROWS", 3)
    columns = [Column("n", "", Kind.COUNT), Column("amount", "", Kind.MONEY)]
    rows = [(number, Decimal("9999999999999900.01")) for number in range(count)]
    book = openpyxl.load_workbook(io.BytesIO(b"".join(xlsx.workbook("orders", columns, iter(rows)))))
    sheets = [list(sheet.values)[1:] for sheet in book]
    assert [len(sheet) for sheet in sheets] == sizes
    assert [row for sheet in sheets for row in sheet] == [(number, str(amount)) for number, amount in rows]


def test_a_workbook_that_is_abandoned_or_fails_leaves_no_file(monkeypatch, tmp_path):
    def rows():
        yield from [["a"]] * 10
        raise OperationalError

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    abandoned, failing = (xlsx.workbook("orders", [Column("orderSn", "")], rows()) for _ in range(2))
    assert (next(abandoned), next(failing), len(list(tmp_path.iterdir()))) == (b"", b"", 2)
    abandoned.close()
    with pytest.raises(OperationalError):
        next(failing)
    assert list(tmp_path.iterdir()) == []


def test_a_failed_export_leaves_the_earlier_file(databases, tmp_path):
    (file := tmp_path / "orders.csv").write_text("earlier")
    with databases.connect("orders") as db:
        db.execute("ALTER TABLE orders RENAME TO hidden")
        try:
            assert databases.seckill("export", "orders", "--output", file, check=False).returncode == 1
        finally:
            db.execute("ALTER TABLE hidden RENAME TO orders")
    assert [left.read_text() for left in tmp_path.iterdir()] == ["earlier"]


def test_entries_are_exported(databases):
    item(stock=0, line="waitlist")
    [entry] = entering.enter([entering.EntryRequest(1, "ann", 2)])
    rows = rows_of(b"".join(exporting.ENTRIES.file("csv", Period(), totals := exporting.ENTRIES.no_totals())).decode())
    shown = [(row["entryId"], row["userId"], row["status"], row["price"]) for row in rows]
    assert shown == [(entry["entryId"], "ann", "waiting", "10.00")]
    assert totals.lines()[0] == exporting.ENTRIES.totals(Period()).lines()[0] == ("waiting", 1, "2")


def downloaded(client, page, **fields):
    response = client.get(f"{page}export/", {"download": "1", **fields})
    return rows_of(b"".join(response.streaming_content).decode("utf-8-sig"))


@pytest.mark.parametrize(
    ("page", "app", "model"),
    [(ORDERS, "orders", "order"), (LEDGER, "payments", "pay"), ("/admin/orders/entry/", "orders", "entry")],
)
def test_exporting_takes_its_own_permission(clerk, page, app, model):
    viewer = clerk(f"{app}.view_{model}")
    assert viewer.get(f"{page}export/", {"download": "1"}).status_code == 403
    assert f"{page}export/" not in viewer.get(page).text
    assert downloaded(clerk(f"{app}.view_{model}", f"{app}.export_{model}"), page) == []


@pytest.mark.parametrize(("page", "parameter"), [(LEDGER, "user_id"), (LEDGER, "q"), (ORDERS, "user_id")])
def test_an_export_from_one_buyers_list_holds_only_their_rows(operator, monkeypatch, page, parameter):
    monkeypatch.setattr(export, "PAGE_ROWS", 2)
    item()
    for user_id in ["ann & co", "bob"] * 3:
        paid(user_id)
    shown = operator.get(page, {parameter: "ann & co"})
    link = html.unescape(re.search('href="([^"]*)">Export<', shown.text)[1])
    shown = operator.get(urljoin(page, link))
    shown = operator.get(f"{page}export/", form_of(shown) | {"period": "month"})
    assert form_of(shown)["start"] == [f"{timezone.localdate():%Y-%m}-01"]
    rows = downloaded(operator, page, **{name: values for name, values in form_of(shown).items() if name != "start"})
    assert [row["userId"] for row in rows] == ["ann & co"] * (6 if page == LEDGER else 3)


def test_the_warehouse_gets_each_paid_line_item_and_addresses_only_by_permission(clerk, operator):
    for goods_id, sku in enumerate(["007", "SOCK", "SOCK-L"], 1):
        item(goods_id, sku=sku, shipping=Decimal("5.00"))
    accounts.top_up("ann", Decimal(100))
    ship_to = {
        "name": "=1+1",
        "line1": "<r><t>x</t></r>",
        "postalCode": "01067",
        "phone": "+49 30 1",
        "city": "http://a",
    }
    cart = answer(place_cart("ann", {1: 1, 2: 3}, ship_to=ship_to, metadata={"gift": "yes"}))
    returns = (adjusting.Return(1, 1, replace_with=3), adjusting.Return(2, 1))
    adjusting.adjust([adjusting.AdjustmentRequest(cart, "key", returns=returns)])
    declined()

    picker = clerk("orders.view_order", "orders.export_order")
    rows = downloaded(picker, ORDERS, rows="line-items")
    assert [(row["orderSn"], row["sku"], row["quantity"], row["toShip"], row["price"]) for row in rows] == [
        (cart, "SOCK", "3", "2", "10.00"),
        (cart, "SOCK-L", "1", "1", "10.00"),
    ]
    assert not [text for row in rows for text in row.values() if "01067" in text or "gift" in text]
    assert [row["sku"] for row in downloaded(picker, ORDERS, rows="line-items", goods__id__exact=3)] == ["SOCK-L"]
    assert [(row["orderSn"], row["goodsId"]) for row in downloaded(picker, ORDERS, goods__id__exact=3)] == [(cart, "")]

    [row, _] = downloaded(operator, ORDERS, rows="line-items")
    assert (row["shipTo.name"], row["shipTo.phone"], row["metadata"]) == ("'=1+1", "'+49 30 1", '{"gift": "yes"}')
    file = b"".join(operator.get(f"{ORDERS}export/", {"rows": "line-items", "xlsx": "1"}).streaming_content)
    headings, first, _ = openpyxl.load_workbook(io.BytesIO(file)).active.rows
    row = {
        heading.value: (cell.data_type, cell.value, cell.hyperlink)
        for heading, cell in zip(headings, first, strict=True)
    }
    assert {name: row[f"shipTo.{name}"] for name in ship_to} == {name: ("s", ship_to[name], None) for name in ship_to}


def test_json_lines_has_exact_values_from_the_command_and_the_admin(operator, databases, tmp_path):
    item(sku="007")
    accounts.top_up("=茶", Decimal(100))
    ship_to = {"name": "'Ann\n=1", "line1": "1 Main St", "country": "DE", "phone": "+49 30 1"}
    metadata = {"note": "a;=b\n+c", "phone": "+1"}
    order_sn = answer(placed("=茶", ship_to=ship_to, metadata=metadata))

    databases.seckill("export", "line-items", "--output", str(file := tmp_path / "rows.JSONL"))
    [row] = map(json.loads, file.read_bytes().splitlines())
    assert list(row) == [column.heading for column in exporting.LINE_ITEMS.columns]
    expected = {"orderSn": order_sn, "userId": "=茶", "goodsId": 1, "sku": "007", "quantity": 1, "price": "10.00"}
    expected |= {"dispute": None, "metadata": metadata, **{f"shipTo.{name}": ship_to[name] for name in ship_to}}
    assert {name: row[name] for name in expected} == expected
    assert datetime.fromisoformat(row["paidAt"]) == Order.objects.get().paid_at

    download = operator.get(f"{ORDERS}export/", {"rows": "line-items", "jsonl": "1"})
    assert b"".join(download.streaming_content) == file.read_bytes()
    assert download["Content-Disposition"].endswith('.jsonl"')
    assert json.loads(databases.seckill("export", "orders", "--format", "jsonl").stdout)["disputed"] is False
    assert json.loads(b"".join(exporting.PAYMENTS.file("jsonl", Period())).splitlines()[0])["amount"] == "100.00"


def test_the_page_keeps_the_rows_for_today_and_says_when_addresses_are_left_out(operator, clerk):
    shown = operator.get(f"{ORDERS}export/", {"rows": "line-items", "start": "2020-01-01", "period": "today"})
    assert (form_of(shown)["start"], form_of(shown)["end"]) == (["today"], ["tomorrow"])
    assert '<option value="line-items" selected>' in shown.text
    assert "leave out addresses" not in shown.text
    picker = clerk("orders.view_order", "orders.export_order", "payments.view_pay", "payments.export_pay")
    assert "leave out addresses" in picker.get(f"{ORDERS}export/").text
    assert "leave out addresses" not in picker.get(f"{LEDGER}export/").text


def test_line_items_go_by_the_day_of_payment(databases):
    item(shipping=Decimal(0))
    paid()
    tomorrow = timezone.now() + timedelta(days=1)
    Order.objects.update(paid_at=tomorrow)
    periods = Period(end=tomorrow), Period(start=tomorrow)
    assert [exporting.LINE_ITEMS.totals(period).lines() for period in periods] == [
        [("to ship", 0, "0")],
        [("to ship", 1, "1")],
    ]


def test_the_ledger_goes_by_the_providers_time(databases):
    [order_sn] = new_order_sns(timezone.now(), 1)
    moved_at = datetime.fromisoformat("2020-01-31T23:59:00Z")
    charge = {"xid": order_sn, "attempt": 1, "user_id": "ann", "amount": 5, "trantype": TranType.CHARGE}
    Pay.objects.create(**charge, provider_ref="pi_1", moved_at=moved_at)
    [row] = rows_of(b"".join(exporting.PAYMENTS.file("csv", Period(end=parse_moment("2020-02-01")))).decode())
    assert datetime.fromisoformat(row["createdAt"]) == moved_at < datetime.fromisoformat(row["recordedAt"])
    assert exporting.PAYMENTS.totals(Period(parse_moment("2020-02-01"))).net == 0
