import io
import re
import tracemalloc
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import openpyxl
import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission
from django.contrib.auth.models import User as StaffUser
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command
from django.db import IntegrityError, OperationalError
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from operations.importing.users import BATCH_SIZE
from orders.items import catalog
from orders.models import Drop, Goods, StockMovement
from payments import accounts
from payments.models import Pay, User

ROOT = Path(__file__).parents[2]
GOODS = (ROOT / "examples/import/goods.csv").read_text()
USERS = (ROOT / "examples/import/users.csv").read_text()


@pytest.fixture
def run(databases, tmp_path):
    def command(name, content, *options):
        (file := tmp_path / "file.csv").write_text(content)
        call_command(name, str(file), *options, stdout=(output := io.StringIO()), stderr=output)
        return output.getvalue()

    return command


def items():
    return [(item.id, str(item.price), item.stock, item.limit_per_user) for item in Goods.objects.order_by("id")]


def balances():
    return {user.id: str(user.balance) for user in User.objects.all()}


def test_importing_twice_adds_no_stock_and_no_money(run, databases):
    assert run("import_goods", GOODS).splitlines() == [
        "Items: 3 created, 0 changed, 0 unchanged.",
        "Open for sale now: 101, 102",
        "Not started: 103",
    ]
    assert run("import_users", USERS) == "Accounts: 3 opened with 124.50 in all, 0 already there.\n"
    catalog.restock(102, -120)
    accounts.top_up("u-101", -60)

    again = run("import_goods", GOODS)
    assert "0 created, 0 changed, 3 unchanged" in again
    assert "Open for sale now: 101\nNot started: 103\nOut of stock: 102\n" in again
    assert "0 opened with 0.00 in all, 3 already there" in run("import_users", USERS)
    assert items() == [(101, "24.50", 300, 2), (102, "39.00", 0, None), (103, "15.00", 40, 1)]
    assert balances() == {"u-101": "40.00", "u-102": "24.50", "00417": "0.00"}
    databases.assert_balanced()


def test_an_empty_cell_clears_a_term_and_an_absent_column_keeps_it(run):
    run("import_goods", GOODS)
    output = run("import_goods", "id,name,price,stock,starts_at,colour\n103,Poster,17.50,999,,red\n")
    assert items()[2] == (103, "17.50", 40, 1)
    assert re.search(r"1 changed.*keep their stock.*Open for sale now: 103\nColumns ignored: 'colour'", output, re.S)


def test_each_change_is_shown_as_old_and_new_and_kept_in_the_items_history(run):
    content = "id,name,price,stock,paused\n1,Lamp,5.00,3,\n2,Mug,1.00,3,\n"
    run("import_goods", content)
    catalog.save_item(1, {"paused": True, "price": Decimal("50.00")})
    changes = "Item 1: price from 50.00 to 5.00\nItem 1: paused from yes to no\n"
    assert changes in run("import_goods", content, "--dry-run")
    assert run("import_goods", content).startswith(changes)
    history = LogEntry.objects.filter(object_id="1").order_by("id")
    assert [(entry.user.username, entry.user.is_active, entry.change_message) for entry in history] == [
        ("(command line)", False, "Import of 'file.csv': added."),
        ("(command line)", False, "Import of 'file.csv': price from 50.00 to 5.00; paused from yes to no."),
    ]
    assert {movement.made_by for movement in StockMovement.objects.all()} == {"(command line)"}


def test_columns_are_mapped_or_ignored_by_name_and_any_other_gives_a_warning(run):
    content = "ID,Name,Sale price,Stock,Per buyer,Open time,colour\n1,Mug,9.90,40,1,2040/3/1 9:00,red\n"
    price = ("--map", "Sale price=price")
    with pytest.raises(CommandError, match=r"price is missing\. Not matched: 'Sale price', 'Per buyer'"):
        run("import_goods", content)
    with pytest.raises(CommandError, match="'Open time' holds a time"):
        run("import_goods", content, *price, "--ignore", "Per buyer")
    with pytest.raises(CommandError, match="two meanings"):
        run("import_goods", content, *price, "--ignore", "Sale price")
    chosen = (*price, "--map", "Per buyer=limitPerUser", "--map", "Open time=starts_at")
    assert "Warning: nothing is read from 'colour'" in run("import_goods", content, *chosen, "--dry-run")
    output = run("import_goods", content, *chosen, "--ignore", "colour")
    assert output.endswith("Open for sale now: none\nNot started: 1\nColumns ignored: 'colour'\n")
    assert items() == [(1, "9.90", 40, 1)]


def test_an_item_joins_a_drop_and_gets_a_line(run):
    content = "id,name,price,stock,dropId,line,listed,starts_at\n1,Shoe,90,5,7,raffle,no,2040-03-01 09:00\n"
    with pytest.raises(CommandError, match="Row 2, column dropId: there is no drop 7"):
        run("import_goods", content, "--dry-run")
    Drop.objects.create(id=7, name="Spring")
    with pytest.raises(CommandError, match="Row 2: A raffle needs a start"):
        run("import_goods", content, "--ignore", "starts_at")
    output = run("import_goods", content)
    item = Goods.objects.get()
    assert (item.drop_id, item.line, item.listed) == (7, "raffle", False)
    assert "Unlisted, so sold only with the service key: 1" in output
    assert "1 unchanged" in run("import_goods", content)
    assert Goods.objects.get().secret_seed == item.secret_seed


def test_an_empty_cell_leaves_a_term_to_the_items_drop(run):
    start = timezone.now() + timedelta(hours=1)
    catalog.save_drop(7, {"name": "Spring"}, for_all={"line": "raffle", "starts_at": start, "paused": True})
    content = "id,name,price,stock,dropId,line,starts_at\n1,Shoe,90,5,7,,\n"
    assert "Open for sale now: none" in run("import_goods", content)
    assert "1 unchanged" in run("import_goods", content)
    assert Goods.objects.values_list("line", "starts_at", "paused").get() == ("raffle", start, True)


def test_the_manual_shows_what_a_dry_run_prints_and_a_dry_run_writes_nothing(run):
    assert run("import_goods", GOODS, "--dry-run") in (ROOT / "docs/import.md").read_text()
    assert "3 opened with 124.50" in run("import_users", USERS, "--dry-run")
    assert [model.objects.count() for model in (Goods, StockMovement, User, Pay)] == [0] * 4


def test_one_bad_row_keeps_every_row_out(run):
    run("import_goods", GOODS)
    before = items()
    ends_too_early = "id,name,price,stock,ends_at\n7,New,1,1,\n101,Lamp,1,1,\n103,Poster,1,1,2035-01-01T00:00Z\n"
    with pytest.raises(CommandError, match="Row 4: The sale must end after it starts"):
        run("import_goods", ends_too_early)
    with pytest.raises(CommandError, match="Row 5, column balance"):
        run("import_users", USERS + "u-103,,-1\n")
    assert (items(), balances()) == (before, {})


def test_a_database_failure_in_a_later_batch_undoes_the_earlier_ones(run, databases):
    databases.sql("payments", "ALTER TABLE users ADD CONSTRAINT not_the_last CHECK (id <> 'last')")
    try:
        with pytest.raises(IntegrityError):
            run("import_users", "id,balance\n" + "".join(f"u{n},1\n" for n in range(BATCH_SIZE)) + "last,1\n")
    finally:
        databases.sql("payments", "ALTER TABLE users DROP CONSTRAINT not_the_last")
    assert (User.objects.count(), Pay.objects.count()) == (0, 0)


def test_an_import_locks_only_the_items_that_it_changes_and_no_account(run, databases):
    run("import_goods", GOODS)
    run("import_users", USERS)
    with databases.connect("orders") as orders, databases.connect("payments") as payments:
        orders.execute("BEGIN; SELECT FROM goods WHERE id = 101 FOR NO KEY UPDATE")
        payments.execute("BEGIN; SELECT FROM users FOR NO KEY UPDATE")
        assert "1 changed" in run("import_goods", GOODS.replace("39.00", "35.00"))
        assert "1 opened" in run("import_users", USERS + "u-103,,1\n")
        with pytest.raises(OperationalError):
            run("import_goods", GOODS.replace("24.50", "20.00") + "104,New,1,1,,\n")
    assert [price for _, price, *_ in items()] == ["24.50", "35.00", "15.00"]


def test_the_command_shows_progress_on_a_terminal_and_fails_in_one_line(databases, tmp_path):
    terminal = {"TTY_COMPATIBLE": "1", "TERM": "xterm"}
    done = databases.seckill("import_users", ROOT / "examples/import/users.csv", env=terminal)
    assert re.search("Checking.*100%.*Saving.*100%", done.stderr, re.S)
    failed = databases.seckill("import_goods", tmp_path / "absent.csv", check=False)
    assert (failed.returncode, len(failed.stderr.splitlines())) == (1, 1)
    assert "absent.csv: No such file" in failed.stderr


def test_a_preview_survives_a_terminal_that_cannot_show_a_name(databases, tmp_path):
    (file := tmp_path / "users.csv").write_text("id,name,balance\n1,Zoë,5\n", encoding="utf-8")
    assert "Zo\\xeb" in databases.seckill("import_users", file, "--dry-run", env={"PYTHONIOENCODING": "ascii"}).stdout


@pytest.mark.long
def test_a_hundred_thousand_users_import_in_little_memory(run):
    content = "id,name,balance\n" + "".join(f"u{n},{'x' * 200},0.01\n" for n in range(100_000))
    tracemalloc.start()
    try:
        assert "100000 opened with 1000.00" in run("import_users", content)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 40 * 2**20  # The rows' text alone is half of that.
    assert User.objects.count() == Pay.objects.count() == 100_000


def staff_with(*permissions):
    staff = StaffUser.objects.create(username=f"staff-{StaffUser.objects.count()}", is_staff=True)
    for name in permissions:
        app, codename = name.split(".")
        staff.user_permissions.add(Permission.objects.get(content_type__app_label=app, codename=codename))
    client = Client(headers={"host": "localhost"})
    client.force_login(staff)
    return client


def upload(client, page, content, button, **fields):
    file = SimpleUploadedFile("spring.csv", content.encode())
    return client.post(reverse(page), {"file": file, button: "on", **fields}, follow=True)


def test_a_file_pauses_an_item_only_for_staff_who_may_pause(databases):
    catalog.save_item(1, {"name": "Mill", "price": Decimal(9)}, 5)
    content, editing = "id,name,price,stock,paused\n1,Mill,9,5,yes\n", ["orders.add_goods", "orders.change_goods"]
    refusal = "no permission to pause"
    assert refusal in upload(staff_with(*editing), "import-goods", content, "import").text
    assert refusal not in upload(staff_with(*editing, "orders.pause_goods"), "import-goods", content, "import").text


@pytest.mark.parametrize(
    ("page", "content", "model", "needed", "too_little"),
    [
        ("import-goods", GOODS, Goods, ["orders.add_goods", "orders.change_goods"], ["orders.add_goods"]),
        (
            "import-users",
            USERS,
            User,
            ["payments.add_user", "payments.top_up_user"],
            ["payments.change_user", "auth.add_user"],
        ),
    ],
    ids=["goods", "users"],
)
def test_staff_with_the_permissions_preview_then_import(databases, page, content, model, needed, too_little):
    assert upload(staff_with(*too_little), page, content, "import").status_code == 403
    client = staff_with(*needed)
    assert client.get(reverse(page)).status_code == 200
    assert ">24.50</td>" in upload(client, page, content, "preview").text
    refused = upload(client, page, content.replace("24.50", "<b>"), "import").text
    assert "&#x27;&lt;b&gt;&#x27; is not a number" in refused
    assert (model.objects.count(), LogEntry.objects.count()) == (0, 0)

    answer = upload(client, page, content, "import")
    [entry] = LogEntry.objects.filter(object_id=None)
    assert (model.objects.count(), entry.object_repr) == (3, "Import of spring.csv")
    assert entry.change_message.splitlines()[0] in answer.text


def test_opening_accounts_with_money_needs_the_permission_to_top_up(databases):
    client = staff_with("payments.add_user")
    for button in ("preview", "import"):
        assert "Can top up user" in upload(client, "import-users", USERS, button).text
    assert User.objects.count() == 0
    assert "1 opened with 0.00" in upload(client, "import-users", "id,balance\nann,0\n", "import").text


def test_the_admin_makes_only_the_changes_that_it_showed_and_ignores_no_column_unasked(run):
    run("import_goods", GOODS)
    client, cheaper = staff_with("orders.add_goods", "orders.change_goods"), GOODS.replace("24.50", "20.00")
    assert "Say what each" in upload(client, "import-goods", cheaper.replace("limit_per_user", "限购"), "import").text
    shown = upload(client, "import-goods", cheaper, "import").context["changes"]
    catalog.save_item(102, {"price": Decimal("45.00")})
    again = upload(client, "import-goods", cheaper, "import", changes=shown)
    assert "not the changes that you were shown" in again.text
    assert [price for _, price, *_ in items()] == ["24.50", "45.00", "15.00"]
    assert "2 changed" in upload(client, "import-goods", cheaper, "import", changes=again.context["changes"]).text


def test_a_filled_template_imports_and_keeps_an_ids_zeros(databases):
    client = staff_with("payments.add_user")
    csv, xlsx = (client.get(reverse("import-users"), {"template": kind}).getvalue() for kind in ("csv", "xlsx"))
    assert "1 opened" in upload(client, "import-users", csv.decode() + "007,Ann,0\r\n", "import").text
    sheet = openpyxl.load_workbook(io.BytesIO(xlsx)).active
    assert (list(sheet.values), sheet.column_dimensions["A"].number_format) == ([("id", "name", "balance")], "@")
