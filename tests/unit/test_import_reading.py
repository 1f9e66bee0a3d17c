import io
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from common import limits
from operations.exporting import formats
from operations.importing.faults import BadFile
from operations.importing.files import parsing
from operations.importing.files.headers import IGNORE
from operations.importing.files.table import ENCODINGS, Source
from operations.importing.goods import GoodsImport
from operations.importing.users import UsersImport
from tests.workbooks import with_sheet_xml, workbook

CLEAN = "id,name,price,stock,limit_per_user\n1,Théière,1450.50,1200,2\n2,台灯,9.90,5,\n"
ITEMS = [
    {"id": 1, "name": "Théière", "price": Decimal("1450.50"), "stock": 1200, "limit_per_user": 2},
    {"id": 2, "name": "台灯", "price": Decimal("9.90"), "stock": 5, "limit_per_user": None},
]
HEADER = ["id", "name", "price", "stock", "limit_per_user"]


@pytest.fixture(autouse=True)
def parsing_in_this_process(monkeypatch):
    """Starting a child for each of these files would take a minute. The integration tests start real ones."""
    monkeypatch.setattr(parsing, "_parse_in_child", parsing.parse)


def read(content, kind=GoodsImport, name=None, chosen=None, **source):
    data = content.encode() if isinstance(content, str) else content
    name = name or ("file.xlsx" if data.startswith(b"PK") else "file.csv")
    columns = kind.columns(chosen)
    with parsing.open_table(io.BytesIO(data), Source(name, **source), columns, kind.max_rows) as table:
        return [row for _, row in kind(table, columns).rows()]


def faults(*arguments, **options):
    with pytest.raises(BadFile) as refused:
        read(*arguments, **options)
    return "\n".join(refused.value.faults)


def with_saved_result(data, result):
    return with_sheet_xml(data, lambda xml: re.sub(rb"<v ?/>|<v></v>", b"<v>%s</v>" % result, xml))


def item_with(column, text):
    row = {"id": "1", "name": "Lamp", "price": "1", "stock": "1", column: text}
    return f"{';'.join(row)}\n{';'.join(row.values())}\n"


SAVED_AS = {
    "clean": CLEAN,
    "BOM": "\ufeff" + CLEAN,
    "UTF-16 with its mark": CLEAN.replace(",", "\t").encode("utf-16"),
    "big-endian UTF-16": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "full-width digits": CLEAN.replace("1450.50,1200", "１４５０．５０,１，２００"),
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
    "xlsx with a formula": with_saved_result(
        workbook([HEADER, [1, "Théière", 1450.5, 1200, 2], [2, "台灯", "=19.8/2", 5]]), b"9.9"
    ),
    "xlsx with an uncalculated formula that is not read": workbook(
        [["=TODAY()"], [*HEADER, "value"], [1, "Théière", 1450.5, 1200, 2, "=C3*D3"], [2, "台灯", 9.9, 5]]
    ),
    "xlsx that declares too small a range": with_sheet_xml(
        workbook([HEADER, [1, "Théière", 1450.5, 1200, 2], [2, "台灯", 9.9, 5]]),
        lambda xml: re.sub(rb'dimension ref="[^"]*"', b'dimension ref="A1:D2"', xml),
    ),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(form):
    assert read(SAVED_AS[form]) == ITEMS


def test_another_encoding_must_be_named_and_a_byte_order_mark_overrules_it():
    assert faults(CLEAN.encode("gb18030")) == "The file is not UTF-8 text."
    assert read(CLEAN.encode("gb18030"), encoding="gb18030") == ITEMS
    assert read(CLEAN.encode("utf-8-sig"), encoding="cp1252") == ITEMS


@pytest.mark.parametrize("encoding", [*ENCODINGS, "utf-8-sig", "utf-16", "latin-1", "gbk"])
def test_each_offered_encoding_and_pythons_other_names_work(encoding):
    name = "Lamp " + "".join(letter for letter in "é灯燈Жλשعก한" if letter.encode(encoding, "ignore"))
    assert read(item_with("name", name).encode(encoding), encoding=encoding)[0]["name"] == name


def test_a_workbook_saved_by_libreoffice(settings):
    """It has a merged title, formulas, one of which gives "", date cells, a currency format and a boolean."""
    settings.TIME_ZONE = "Asia/Shanghai"
    rows = read(Path(__file__).with_name("saved_by_libreoffice.xlsx").read_bytes(), chosen={"开始时间": "starts_at"})
    assert [list(row.values()) for row in rows] == [
        [1, "保温杯", Decimal("29.95"), 1800, 1, datetime(2040, 3, 1, 1, tzinfo=UTC), False],
        [2, "Théière", Decimal("649.50"), 5, None, datetime(2040, 7, 1, 12, 20, tzinfo=UTC), True],
    ]


def test_columns_are_matched_and_ignored_as_chosen():
    foreign = "春季促销\n编号;名称;价格;库存;限购;price\n1;Théière;1450,50;1200;2;1\n2;台灯;9,90;5;;1\n"
    chosen = dict(zip(["编号", "名称", "价格", "库存", "column E"], HEADER, strict=True))
    assert read(foreign, chosen=chosen | {"Price": IGNORE}) == ITEMS
    assert "price appears twice, as '价格' and 'price'" in faults(foreign, chosen=chosen)
    assert "Not matched: '编号', '名称', '价格', '库存', '限购'" in faults(foreign)
    assert "no column 'Cost' to match" in faults(CLEAN, chosen={"Cost": "price"})
    assert "'cost' is none of the columns id, name" in faults(CLEAN, chosen={"limit_per_user": "cost"})


@pytest.mark.parametrize(
    "time",
    [
        *("2040-03-01T09:00:00+01:00", "2040/3/1 9:00", "1.3.2040", "03/01/40", "1 March 2040", "Mar 1, 2040"),
        *("01-Mar-2040", "3月1日", "9:00", "9am", "２０４０／３／１", "20400301", datetime.fromisoformat("2040-03-01")),
    ],
)
def test_an_unknown_column_of_times_is_refused_while_there_is_no_start(time):
    rows = [[*HEADER[:4], "Opens at"], [1, "Lamp", 5, 5], [2, "Mug", 5, 5, time]]
    message = faults(workbook(rows))
    assert message.startswith("Row 3: the column 'Opens at' holds a time")
    assert "ends_at" not in message
    assert len(read(workbook(rows), chosen={"opens at": IGNORE})) == 2
    rows[0].append("starts_at")
    assert len(read(workbook(rows))) == 2


@pytest.mark.parametrize(
    "value",
    ["red", "14.90", "MUG-1", "0", "x" * 200_000, "1,299.00", "4006381333931", "10 x 20 cm"],
    ids=lambda value: value[:20],
)
def test_any_other_unknown_column_is_ignored(value):
    assert list(read(item_with("colour", value))[0]) == HEADER[:4]


@pytest.mark.parametrize(
    ("cell", "utc"),
    [
        *((text, "2040-03-01 08:00") for text in ("2040-03-01 09:00", "2040/3/1 9:00", "2040年3月1日9:00")),
        (datetime.fromisoformat("2040-07-01 09:00"), "2040-07-01 07:00"),
        ("2040-03-01", "2040-02-29 23:00"),
        ("2040-03-01+08:00", "2040-02-29 16:00"),
        ("20400301T0900Z", "2040-03-01 09:00"),
        ("2040-03-01 09:00:00 -0500", "2040-03-01 14:00"),
    ],
)
def test_a_time_with_no_offset_is_in_the_shops_zone(settings, cell, utc):
    settings.TIME_ZONE = "Europe/Berlin"
    [row] = read(workbook([[*HEADER[:4], "starts_at"], [1, "Lamp", 5, 5, cell]]))
    assert row["starts_at"] == datetime.fromisoformat(f"{utc}Z")


@pytest.mark.parametrize("text", ["2040-03-25 02:30", "2040-10-28 02:30"])
def test_a_time_that_the_clocks_skip_or_repeat_needs_its_offset(settings, text):
    settings.TIME_ZONE = "Europe/Berlin"
    assert "when the clocks change in Europe/Berlin" in faults(item_with("starts_at", text))


@pytest.mark.parametrize(
    ("currency", "own", "foreign"),
    [
        ("USD", ["$1,299.00", "US$ 1299", "1299.00 USD"], ["€1299", "CA$1299", "$$1299"]),
        ("EUR", ["1.299,00\xa0€", "EUR 1299"], ["$1299"]),
        ("CNY", ["￥１２９９", "¥1,299.00", "1299元"], ["1299円"]),
        (None, ["1299"], ["$1299"]),
    ],
)
def test_only_the_deployments_currency_sign_is_read(settings, currency, own, foreign):
    settings.CURRENCY = currency
    assert [read(item_with("price", text))[0]["price"] for text in own] == [1299] * len(own)
    for text in foreign:
        assert (currency or "SECKILL_CURRENCY") in faults(item_with("price", text))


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
        *(("stock", text, 1800) for text in ("1 800", "1,800", "1.800")),
        ("stock", "1.200.000", 1_200_000),
        ("id", "9007199254740991", 2**53 - 1),
        ("starts_at", "2030-01-31 09:00+01:00", datetime(2030, 1, 31, 8, tzinfo=UTC)),
        *(
            ("starts_at", text, datetime(2040, 3, 1, 21, tzinfo=UTC))
            for text in ("1 Mar 2040 21:00", "01-MAR-2040 21:00Z", "March 1st, 2040 at 9 pm", "2040/3/1 9:00 PM")
        ),
        ("starts_at", "Sept. 1, 2040 12:30 a.m.", datetime(2040, 9, 1, 0, 30, tzinfo=UTC)),
        ("ends_at", "2040-03-04 00:00", datetime(2040, 3, 4, tzinfo=UTC)),
        ("sku", "'007", "007"),
        ("shipping", "0", Decimal(0)),
        ("shipping", "", None),
        ("pay_within_seconds", "86400", 86400),
        ("paused", "是", True),
        ("paused", "TRUE", True),
        ("paused", "", False),
        ("listed", "", True),
        ("listed", "no", False),
        ("drop_id", "7", 7),
        ("line", "Raffle", "raffle"),
        ("line", "waiting list", "waitlist"),
    ],
)
def test_a_value_with_one_meaning_is_read(column, text, value):
    assert read(item_with(column, text))[0][column] == value


@pytest.mark.parametrize(
    ("column", "text", "cause"),
    [
        *(("price", text, "ambiguous: write 1.234 or 1234") for text in ("1.234", "1,234")),
        ("stock", "100.000", "ambiguous: write 100 or 100000"),
        *(("price", text, "not a number") for text in ("NaN", "9.90 EUR", "=A1*2", "1,23,4", "1.234.56", "5²")),
        ("price", "0.125", "two decimal places"),
        ("price", "1234,567", "two decimal places"),
        ("price", "0", "between"),
        ("price", "", "empty"),
        ("id", "1.23457E+11", "exponent"),
        ("stock", "1.9", "whole number"),
        ("stock", "-1", "greater than or equal to 0"),
        ("limit_per_user", "0", "greater than or equal to 1"),
        ("name", "Lamp\x1b[0m", "control characters"),
        *(
            ("ends_at", text, "year first")
            for text in ("01/02/2030", "2030-02-30", "2030-01-31 13:00 PM", "1 Ma 2030", "47514.375")
        ),
        *(
            ("ends_at", text, "write 2040-03-04 00:00 to end as that day begins, or 2040-03-05 00:00 to include it")
            for text in ("2040-03-04", "4 March 2040", "2040年3月4日", "2040-03-04 +00:00", "20400304")
        ),
        ("sku", "4.00638E+12", "rewritten by a spreadsheet"),
        ("shipping", "-1", "between"),
        ("pay_within_seconds", "0", "greater than"),
        ("line", "queue", "raffle, waitlist or empty"),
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
        (CLEAN.replace("limit_per_user", "," * 500), "more than 500 columns"),
        (CLEAN.replace("limit_per_user", ""), "Row 2, column E: has a value"),
        (CLEAN.replace("9.90", "9,90"), "Row 3: has 6 cells"),
        (CLEAN.replace("1450.50,", ""), "Row 2: has 4 cells"),
        (CLEAN.replace("Thé", '"Thé'), "Row 2: a quotation mark"),
        (CLEAN + "01,Again,5,5,\n", "Row 4, column id: '1' is also in row 2"),
        (CLEAN + "," * 100_000, "more than 500 columns"),
        (CLEAN.replace("台灯", "灯" * 501), "Row 3, column name: is longer than 500"),
        (CLEAN + "x,Lamp,5,5,\n" * 1000, "Row 23, column id.*\nThe rest of the file was not checked.$"),
        (workbook([HEADER, [1, "Lamp", 5, 5, "=1+1"]]), "Row 2, column limit_per_user: is a formula with no saved"),
        (with_saved_result(workbook([HEADER, [1, "Lamp", 5, "=2*3"]]), b"0"), "column stock: is a formula with no"),
        (workbook([HEADER, [1, "A", 5, 5, 1], [2, "B", 5, 5]], merged="E2:E3"), "Row 3, column limit_per.*is merged"),
        (workbook([HEADER, [1, "Lamp", 5, 5, "#REF!"]]), "Row 2, column limit_per_user: is the spreadsheet error"),
        (workbook([HEADER, [1, "Lamp", 1.234, 5]], formats={"C2": "0.00"}), "two decimal places"),
        (workbook([HEADER, [1, "Lamp", 0.5, 5]], formats={"C2": "0%"}), "not stored as a plain number"),
        (workbook([HEADER, [1, "Lamp", datetime.fromisoformat("2030-05-12"), 5]]), "not stored as a plain number"),
        (workbook([HEADER, [1, "Lamp", 5, True]]), "not stored as a plain number"),
        (workbook([[*HEADER, "ends_at"], [1, "Lamp", 5, 5, 1, date(2040, 3, 4)]]), "column ends_at: .* is ambiguous"),
        (workbook([HEADER], [HEADER]), "both hold a table"),
        (workbook([HEADER])[:-40], "damaged"),
        (with_sheet_xml(workbook([HEADER, [1]]), lambda xml: xml[:-30]), "damaged"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "xlsx",
)
def test_a_doubtful_file_is_refused_with_the_cause(content, message):
    assert re.search(message, faults(content))


def test_a_file_past_a_limit_is_refused():
    def items(count):
        return "id,name,price,stock\n" + "".join(f"{number + 1},Lamp,5,5\n" for number in range(count))

    assert len(read(items(limits.MAX_IMPORT_ITEMS) + "\n")) == limits.MAX_IMPORT_ITEMS
    assert "more than 10,000 rows" in faults(items(limits.MAX_IMPORT_ITEMS + 1))
    assert "larger than 50 MiB" in faults(bytes(limits.MAX_IMPORT_BYTES + 1))


def test_a_file_of_another_kind_is_refused():
    assert "Only CSV and xlsx" in faults(CLEAN, name="goods.xls")
    assert "no encoding 'klingon'" in faults(CLEAN, encoding="klingon")
    assert "no encoding 'zlib'" in faults(CLEAN, encoding="zlib")


@pytest.mark.parametrize("user_id", ["+15550111", "-1", "@ann", "=ann", "'ann", "'+1", "a;=b", "o'neil"])
def test_an_id_from_our_own_export_is_the_same_id(user_id):
    assert read(f"id,balance\n{formats.defused_text(user_id)},1\n", UsersImport)[0]["id"] == user_id


def test_user_ids_keep_their_zeros_and_digits():
    ids = ["007", "7", "12345678901234567890", "1e5"]
    rows = [["id", "balance"], *([user_id, "1"] for user_id in ids)]
    assert [user["id"] for user in read("\n".join(map(",".join, rows)), UsersImport)] == ids
    assert [user["id"] for user in read(workbook([*rows, [13800138000, 1]]), UsersImport)] == [*ids, "13800138000"]


@pytest.mark.parametrize(
    ("user_id", "number_format"),
    [
        (42, "00000"),
        (1234567890123456, "0"),
        (1.2345678901234568e17, "General"),
        (1.5, "General"),
        *((text, "@") for text in ("1.23457E+17", "42.0", "Total", "'007", "００７", "a\u200b", "x" * 256)),
    ],
)
def test_a_user_id_that_a_spreadsheet_may_have_changed_is_refused(user_id, number_format):
    content = workbook([["id", "balance"], [user_id, 1]], formats={"A2": number_format})
    assert faults(content, UsersImport).startswith("Row 2, column id: ")
