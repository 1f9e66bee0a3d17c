import csv
import io
from datetime import timedelta
from decimal import Decimal

import pytest

from benchmarks import history
from operations import exporting
from operations.audit import audit
from operations.exporting import Period, Totals, cells, export
from orders import changes
from orders.models import Order
from payments import accounts
from payments.models import Pay
from tests.integration.admin.support import LEDGER, ORDERS, answer, declined, item, paid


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
    assert cells.text(text) == cell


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
            totals = Totals(table.groups)
            halves.append([row[table.columns[0].heading] for row in rows_of("".join(table.csv(period, totals)))])
            assert totals.lines() == table.totals(period).lines()
            assert sum(total.rows for total in totals.lines()) == len(halves[-1])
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


def test_an_empty_table_gives_the_headings(databases):
    assert "".join(exporting.PAYMENTS.csv(Period())).count("\n") == 1
