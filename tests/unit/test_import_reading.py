import io
import re
import zipfile
from datetime import UTC, datetime
from decimal import Decimal

import openpyxl
import pytest

from common import limits
from operations.importing.faults import BadFile
from operations.importing.resources import GoodsResource, UsersResource
from operations.importing.sheets import DEFAULT_ENCODING, Source

CLEAN = "id,name,price,stock,limit_per_user\n1,Théière,1450.50,1200,2\n2,台灯,9.90,5,\n"
ITEMS = [
    {"id": 1, "name": "Théière", "price": Decimal("1450.50"), "stock": 1200, "limit_per_user": 2},
    {"id": 2, "name": "台灯", "price": Decimal("9.90"), "stock": 5, "limit_per_user": None},
]
HEADER = ["id", "name", "price", "stock", "limit_per_user"]


def read(content, resource=GoodsResource, encoding=DEFAULT_ENCODING, name=None):
    data = content.encode() if isinstance(content, str) else content
    name = name or ("file.xlsx" if data.startswith(b"PK") else "file.csv")
    source = Source(io.BytesIO(data), name, len(data), encoding)
    return [row for _, row in resource().read(source, lambda step, done: None)]


def faults(*arguments, **options):
    with pytest.raises(BadFile) as refused:
        read(*arguments, **options)
    return "\n".join(refused.value.faults)


def workbook(*sheets, formats=None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        for cell, number_format in (formats or {}).items():
            sheet[cell].number_format = number_format
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def with_sheet_xml(data, edit):
    with (
        zipfile.ZipFile(io.BytesIO(data)) as old,
        zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, edit(old.read(name)) if name.endswith("sheet1.xml") else old.read(name))
    return saved.getvalue()


def item_with(column, text):
    row = {"id": "1", "name": "Lamp", "price": "1", "stock": "1", column: text}
    return f"{';'.join(row)}\n{';'.join(row.values())}\n"


SAVED_AS = {
    "clean": CLEAN,
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "header in words": CLEAN.replace("id,name", " ID ,Name").replace("limit_per_user", "Limit per user"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "title": 'sep=,\nSpring "sale; prices in EUR\n\n' + CLEAN,
    "other order": "".join(",".join(reversed(line.split(","))) + "\n" for line in CLEAN.splitlines()),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "a further column": CLEAN.replace("\n", ",note\n"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "xlsx": workbook([["Spring sale"], [], HEADER, [1, "Théière", 1450.5, 1200.0, 2], [], ["2", "台灯", "9.9", 5]]),
    "xlsx with notes first, and binary noise": workbook(
        [["Notes"]], [HEADER, [1, "Théière", 1450.5, 1200, 2], [2, "台灯", 3.3 * 3, 5]]
    ),
    "xlsx that declares too small a range": with_sheet_xml(
        workbook([HEADER, [1, "Théière", 1450.5, 1200, 2], [2, "台灯", 9.9, 5]]),
        lambda xml: re.sub(rb'dimension ref="[^"]*"', b'dimension ref="A1:D2"', xml),
    ),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(form):
    assert read(SAVED_AS[form]) == ITEMS


@pytest.mark.parametrize("encoding", ["utf-16", "gb18030"])
def test_another_encoding_must_be_named(encoding):
    assert "--encoding" in faults(CLEAN.encode(encoding))
    assert read(CLEAN.encode(encoding), encoding=encoding) == ITEMS


@pytest.mark.parametrize(
    ("column", "text", "value"),
    [
        *(
            ("price", text, Decimal("1234.50"))
            for text in ("1,234.50", "1.234,5", "1\xa0234,50", "1'234.50", "1234.500")
        ),
        ("price", "1.23450E+03", Decimal("1234.50")),
        ("price", "1,23", Decimal("1.23")),
        ("stock", "12.0", 12),
        ("stock", "1 200", 1200),
        ("stock", "1.200.000", 1_200_000),
        ("id", "9007199254740991", 2**53 - 1),
        ("starts_at", "2030-01-31 09:00+01:00", datetime(2030, 1, 31, 8, tzinfo=UTC)),
        ("paused", "TRUE", True),
        ("paused", "", False),
    ],
)
def test_a_value_with_one_meaning_is_read(column, text, value):
    assert read(item_with(column, text))[0][column] == value


@pytest.mark.parametrize(
    ("column", "text", "cause"),
    [
        *((column, text, "ambiguous") for column in ("price", "stock") for text in ("1.234", "1,234", "100.000")),
        *(("price", text, "not a number") for text in ("NaN", "9.90 EUR", "=A1*2", "1,23,4", "1.234.56", "１２")),
        ("price", "0.125", "two decimal places"),
        ("price", "1234,567", "two decimal places"),
        ("price", "0", "between"),
        ("price", "", "empty"),
        ("id", "1.23457E+11", "exponent"),
        ("stock", "1.9", "whole number"),
        ("stock", "-1", "greater than or equal to 0"),
        ("limit_per_user", "0", "greater than or equal to 1"),
        ("name", "Lamp\x1b[0m", "control characters"),
        ("starts_at", "2030-01-31T09:00:00", "offset"),
        ("ends_at", "01/02/2030", "offset"),
        ("paused", "maybe", "true or false"),
    ],
)
def test_a_doubtful_value_is_refused_with_its_row_column_and_cause(column, text, cause):
    assert re.fullmatch(f"Row 3, column {column}: .*{cause}.*", faults("Title\n" + item_with(column, text)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "header"),
        ("1,Lamp,5,5\n", "header"),
        ("id,name,price,stock\n", "no rows"),
        ("id,name,stock\n1,Lamp,5\n", "Row 1: the column price is missing"),
        ("id,name,price,stock,Price\n1,Lamp,5,5,6\n", "Row 1: the column price appears twice"),
        (CLEAN.replace("limit_per_user", "limt_per_user"), "if it means limit_per_user"),
        (CLEAN.replace("limit_per_user", "Purchase limit"), "if it means limit_per_user"),
        (CLEAN.replace("limit_per_user", "startTime"), "if it means starts_at"),
        (CLEAN.replace("limit_per_user", ""), "Row 2, column E: has a value"),
        (CLEAN.replace("9.90", "9,90"), "Row 3: has 6 cells"),
        (CLEAN.replace("1450.50,", ""), "Row 2: has 4 cells"),
        (CLEAN.replace("Thé", '"Thé'), "Row 2: a quotation mark"),
        (CLEAN + "01,Again,5,5,\n", "Row 4, column id: '1' is also in row 2"),
        (CLEAN + "," * 100_000, "A line is longer"),
        (CLEAN + "x,Lamp,5,5,\n" * 1000, "Row 23, column id.*\nThe rest of the file was not checked.$"),
        (workbook([HEADER, [1, "Lamp", "=2*3", 5]]), "Row 2, column price: is a formula"),
        (workbook([HEADER, [1, "Lamp", 5, 5, "#REF!"]]), "Row 2, column limit_per_user: is the spreadsheet error"),
        (workbook([HEADER, [1, "Lamp", 1.234, 5]], formats={"C2": "0.00"}), "two decimal places"),
        (workbook([HEADER, [1, "Lamp", 0.5, 5]], formats={"C2": "0%"}), "not stored as a plain number"),
        (workbook([HEADER, [1, "Lamp", datetime.fromisoformat("2030-05-12"), 5]]), "not stored as a plain number"),
        (workbook([HEADER, [1, "Lamp", 5, True]]), "not stored as a plain number"),
        (workbook([[*HEADER, "ends_at"], [1, "Lamp", 5, 5, 1, datetime.fromisoformat("2030-05-12")]]), "offset"),
        (workbook([HEADER], [HEADER]), "both hold a table"),
        (workbook([HEADER])[:-40], "damaged"),
        (with_sheet_xml(workbook([HEADER, [1]]), lambda xml: xml[:-30]), "damaged"),
        (with_sheet_xml(workbook([HEADER]), lambda xml: xml + b" " * 5_000_000), "100 times its size"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "xlsx",
)
def test_a_doubtful_file_is_refused_with_the_cause(content, message):
    assert re.search(message, faults(content))


def test_a_file_past_a_limit_is_refused(monkeypatch):
    def items(count):
        return "id,name,price,stock\n" + "".join(f"{number + 1},Lamp,5,5\n" for number in range(count))

    assert len(read(items(limits.MAX_IMPORT_ITEMS) + "\n")) == limits.MAX_IMPORT_ITEMS
    assert "more than 10,000 rows" in faults(items(limits.MAX_IMPORT_ITEMS + 1))
    assert "larger than 50 MiB" in faults(bytes(limits.MAX_IMPORT_BYTES + 1))
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 1000)
    assert "unpacks to more than" in faults(SAVED_AS["xlsx"])


def test_a_file_of_another_kind_is_refused():
    assert "Only CSV and xlsx" in faults(CLEAN, name="goods.xls")
    assert "no encoding 'klingon'" in faults(CLEAN, encoding="klingon")


def test_user_ids_keep_their_zeros_and_digits():
    ids = ["007", "7", "12345678901234567890", "1e5"]
    rows = [["id", "balance"], *([user_id, "1"] for user_id in ids)]
    assert [user["id"] for user in read("\n".join(map(",".join, rows)), UsersResource)] == ids
    assert [user["id"] for user in read(workbook([*rows, [13800138000, 1]]), UsersResource)] == [*ids, "13800138000"]


@pytest.mark.parametrize(
    ("user_id", "number_format"),
    [
        (42, "00000"),
        (1234567890123456, "0"),
        (1.2345678901234568e17, "General"),
        (1.5, "General"),
        *((text, "@") for text in ("1.23457E+17", "42.0", "Total", "a\u200b", "x" * 256)),
    ],
)
def test_a_user_id_that_a_spreadsheet_may_have_changed_is_refused(user_id, number_format):
    content = workbook([["id", "balance"], [user_id, 1]], formats={"A2": number_format})
    assert faults(content, UsersResource).startswith("Row 2, column id: ")
