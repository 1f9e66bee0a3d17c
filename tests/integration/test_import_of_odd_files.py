"""Files that would cost too much to read, or that could be read in two ways."""

import io
import random
import re
from datetime import UTC, datetime
from decimal import Decimal

import pytest
import xlsxwriter
from django.contrib.auth.models import User as StaffUser
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command

from orders.items import catalog
from orders.models import Goods
from tests.integration.admin.support import Operator
from tests.workbooks import with_sheet_xml, workbook

HEADER, LAMP = ["id", "name", "price", "stock"], [1, "Lamp", 5, 5]
WIDE = [[*HEADER, *(f"note {n}" for n in range(46))], LAMP]
TOO_COSTLY = "more memory or time than is allowed"
SPREADSHEET = b'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'


@pytest.fixture
def run(databases, tmp_path):
    def command(content, *options):
        data = content.encode() if isinstance(content, str) else content
        (file := tmp_path / ("file.xlsx" if data.startswith(b"PK") else "file.csv")).write_bytes(data)
        call_command("import_goods", str(file), *options, stdout=(output := io.StringIO()), stderr=output)
        return output.getvalue()

    return command


@pytest.fixture
def preview(databases):
    operator = Operator(StaffUser.objects.create_superuser("olga"))

    def post(content, name="file.csv", **fields):
        file = SimpleUploadedFile(name, content.encode() if isinstance(content, str) else content)
        return operator.post("/admin/import/goods/", {"file": file, **fields}, follow=True)

    return post


def with_rows(rows, xml):
    return with_sheet_xml(workbook(rows), lambda sheet: sheet.replace(b"</sheetData>", xml + b"</sheetData>"))


def test_an_empty_cell_in_a_sheets_last_row_is_harmless(run):
    widest = [[*HEADER, *(f"note {n}" for n in range(496))], LAMP]
    assert "1 created" in run(with_rows(widest, b'<row r="1048576"><c r="A1048576"/></row>'))


def test_one_long_text_in_many_cells_is_harmless(run):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True}) as book:  # It stores each text once.
        sheet = book.add_worksheet()
        for number, row in enumerate([WIDE[0], *([n, "Mug", 5, 5, *["LONG"] * 46] for n in range(1, 501))]):
            sheet.write_row(number, 0, row)
    text = b" " + random.Random(1).randbytes(50_000).hex().encode() + b" x" * 2_000_000
    content = with_sheet_xml(file.getvalue(), lambda xml: xml.replace(b"LONG", text), "sharedStrings.xml")
    assert "500 created" in run(content, "--dry-run")


def test_a_workbook_that_needs_too_much_memory_is_refused(preview):
    rows = b"<row>%s</row>" % (b'<c a="" b=""/>' * 1000)
    styles = b"<worksheet %s>%s</worksheet>" % (SPREADSHEET, rows * 2000)
    content = with_sheet_xml(workbook([HEADER, LAMP]), lambda _: styles, "styles.xml")
    assert re.search(f"{TOO_COSTLY}|out of memory", preview(content, "file.xlsx").text)


@pytest.mark.long
def test_a_workbook_that_needs_too_much_time_is_refused(run):
    content = with_rows([HEADER], b'<row r="1"/>' * 50_000)
    listed = with_sheet_xml(
        content, lambda xml: re.sub(rb"<sheet .*?/>", lambda one: one[0] * 2000, xml), "workbook.xml"
    )
    with pytest.raises(CommandError, match=TOO_COSTLY):
        run(listed)


def test_a_csv_record_over_many_lines_is_refused(run):
    with pytest.raises(CommandError, match="more than 500 columns"):
        run("id,name,price,stock\n" + '"a\n",' * 100_000)


def test_an_unknown_column_of_whole_numbers_is_refused_while_there_is_no_limit(run):
    content = "id,name,price,stock,Per buyer,colour\n1,Hat,12.00,30,2,red\n"
    with pytest.raises(CommandError, match="'Per buyer' holds a whole number, and the file has no limit_per_user"):
        run(content)
    assert "1 created" in run(content, "--ignore", "Per buyer", "--dry-run")
    assert "Warning" not in run(content, "--ignore-others", "--dry-run")
    run(content, "--map", "Per buyer=limit_per_user")
    assert Goods.objects.get().limit_per_user == 2


@pytest.mark.parametrize("heading", ["currency", "Currency code"])
def test_a_row_in_another_currency_is_refused(run, settings, heading):
    settings.CURRENCY = "USD"
    content = f"id,name,price,{heading},stock\n1,Hat,12.00,usd,30\n2,Vase,4500,JPY,3\n"
    with pytest.raises(CommandError, match=f"Row 3, column {heading}: 'JPY' is not USD"):
        run(content)
    assert "2 created" in run(content.replace("JPY", "$"))


def test_an_end_without_a_time_is_refused_with_both_readings(run):
    with pytest.raises(CommandError, match=r"ambiguous: write 2040-06-02 00:00 .* or 2040-06-03 00:00"):
        run("id,name,price,stock,ends_at\n1,Hat,12.00,30,2040-06-02\n")


def test_a_month_may_have_its_name(run):
    run("id,name,price,stock,starts_at\n1,Hat,12.00,30,2 Jun 2040 18:30\n")
    assert Goods.objects.get().starts_at == datetime(2040, 6, 2, 18, 30, tzinfo=UTC)


def test_the_header_row_and_the_sheet_can_be_chosen(run, preview):
    content = "填表,小组,日期,本周\n货号,品名,单价,数量,停售\n7,茶壶,88.00,12,是\n"
    assert "单价</label>" not in preview(content).text
    columns = {f"column-{position}": name for position, name in enumerate([*HEADER, "paused"])}
    preview(content, header_row=2, **columns, **{"import": "on"})
    assert list(Goods.objects.values_list("name", "price", "stock", "paused")) == [("茶壶", Decimal(88), 12, True)]

    two_tables = workbook([HEADER, LAMP], [["id", "name", "from", "to"], HEADER, [2, "Mug", 3, 3]])
    assert "both hold a table. Choose a sheet" in preview(two_tables, "file.xlsx").text
    assert "Open for sale now: 2" in run(two_tables, "--sheet", "sheet1", "--header-row", "2")
    assert "no sheet &#x27;June&#x27;. It has &#x27;Sheet&#x27;" in preview(two_tables, "file.xlsx", sheet="June").text


def test_a_fault_names_the_files_own_column(run, settings):
    settings.CURRENCY = "JPY"
    for price, cause in (("free", "'free' is not a number"), ("9.50", "must be a whole number of JPY")):
        with pytest.raises(CommandError, match=f"Row 2, column Sale price: {cause}"):
            run(f"id,name,Sale price,stock\n1,Hat,{price},30\n", "--map", "Sale price=price")


def test_the_preview_names_the_items_that_go_on_sale_at_once(run, preview):
    catalog.save_item(1, {"name": "On sale already", "price": Decimal(5)}, 5)
    catalog.save_item(2, {"name": "Resumed", "price": Decimal(5), "paused": True}, 5)
    content = (
        "id,name,price,stock,paused,limit_per_user\n1,Old,5,5,,\n2,Resumed,5,5,,1\n3,New,7,5,,\n4,Later,5,5,yes,\n"
    )
    warning = "These go on sale as soon as you import: Resumed (2, at 5.00); New (3, at 7.00, no limit)"
    assert f"{warning}\n" in run(content, "--dry-run")
    assert f"{warning}<" in preview(content).text
