"""The product exports of Shopify and WooCommerce. The files here are written to those shops' layouts."""

import csv
import io
from decimal import Decimal

import pytest
from django.contrib.auth.models import User as StaffUser
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command

from operations.importing.files import parsing
from orders.items import catalog
from orders.models import Goods
from tests.integration.admin.support import Operator
from tests.workbooks import workbook

SHOPIFY = (
    "Handle,Title,Type,Published,Option1 Value,Option2 Value,Option3 Value,Variant SKU,Variant Grams,"
    "Variant Inventory Qty,Variant Price,Variant Requires Shipping,Image Src,Status"
)
NEWER_HEADINGS = {
    "Handle": "URL handle",
    "Published": "Published on online store",
    "Variant SKU": "SKU",
    "Variant Inventory Qty": "Inventory quantity",
    "Variant Price": "Price",
    "Variant Requires Shipping": "Requires shipping",
}
SHOPIFY_ROWS = [
    "boot,Boot,Shoes,true,42,Red,Wide,B-42,800,5,120.00,true,a.jpg,active",
    "boot,,,,43,Red,Wide,B-43,820,-1,125.00,true,,",
    "boot,,,,,,,,,,,,b.jpg,",
    "guide,Guide,Books,TRUE,Default Title,,,'0071,0,40,9.00,FALSE,,active",
    "cape,Cape,,false,S,,,,90,3,20.00,true,,active",
    "cape,Cape,,,M,,,,90,4,20.00,,,",
    "vest,Vest,,true,Default Title,,,V,90,4,30.00,true,,draft",
]
SHOPIFY_ITEMS = [
    (1, "B-42", "Boot - 42 / Red / Wide", "120.00", 5, True, 0, None),
    (2, "B-43", "Boot - 43 / Red / Wide", "125.00", 0, True, 0, None),
    (3, "0071", "Guide", "9.00", 40, True, None, None),
    (4, "cape/S", "Cape - S", "20.00", 3, False, 0, None),
    (5, "cape/M", "Cape - M", "20.00", 4, False, 0, None),
    (6, "V", "Vest", "30.00", 4, False, 0, None),
]
WOO = (
    '\ufeffID,Type,SKU,Name,Published,"Visibility in catalog","Date sale price starts","Date sale price ends",Stock,'
    '"Sold individually?","Sale price","Regular price",Parent,"Attribute 1 value(s)","Attribute 2 value(s)"'
)
WOO_ROWS = [
    '11,variation,H-S,"Hood - S, Red",1,visible,,,7,0,40,45,H,S,Red',
    '12,variable,H,Hood,1,visible,,,30,1,,,,"S, M",Red',
    '13,variation,,Hood,1,visible,,,parent,0,,45,H,M,"Red\\, dark"',
    '14,simple,BELT,"Belt &amp; buckle",1,catalog,,,12,0,,"65,50",,Brown',
    '15,"simple, downloadable, virtual",SONG,\'+Song,1,hidden,,,,0,,3,',
    "16,variable,,Scarf,0,visible,,,,0,,,,Blue,",
    '17,variation,,"Scarf - Blue",1,visible,,,2,0,,19,id:16,Blue,',
    "18,simple,PIN,Pin,'-1,visible,,,9,1,,3,,,",
]
WOO_ITEMS = [
    (11, "H-S", "Hood - S, Red", "40.00", 7, True, 0, 1),
    (13, "id:13", "Hood - M / Red, dark", "45.00", 0, True, 0, 1),
    (14, "BELT", "Belt & buckle", "65.50", 12, True, 0, None),
    (15, "SONG", "+Song", "3.00", 0, False, None, None),
    (17, "id:17", "Scarf - Blue", "19.00", 2, False, 0, None),
    (18, "PIN", "Pin", "3.00", 9, False, 0, 1),
]
NEWER_SHOPIFY = ",".join(NEWER_HEADINGS.get(heading, heading) for heading in SHOPIFY.split(","))
MUG = "mug,Mug,,true,Default Title,,,M-1,1,5,9.00,true,,active"


@pytest.fixture
def run(databases, tmp_path, monkeypatch):
    monkeypatch.setattr(parsing, "_parse_in_child", parsing.parse)  # Other tests start the real child.

    def command(lines, *options):
        file = tmp_path / ("file.xlsx" if isinstance(lines, bytes) else "file.csv")
        file.write_bytes(lines if isinstance(lines, bytes) else "\r\n".join(lines).encode())
        call_command("import_goods", str(file), *options, stdout=(output := io.StringIO()), stderr=output)
        return output.getvalue()

    return command


def items():
    return [
        (item.id, item.sku, item.name, str(item.price), item.stock, item.listed, item.shipping, item.limit_per_user)
        for item in Goods.objects.order_by("id")
    ]


def values(*names):
    return list(Goods.objects.order_by("id").values_list(*names, flat=len(names) == 1))


def woo(**cells):
    row = {"ID": 5, "SKU": "CAP", "Name": "Cap", "Published": 1, "Stock": 5, "Regular price": 20}
    row |= {heading.replace("_", " "): cell for heading, cell in cells.items()}
    return [",".join(row), ",".join(map(str, row.values()))]


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ([SHOPIFY, *SHOPIFY_ROWS], SHOPIFY_ITEMS),
        (["All products,of,the,spring sale", NEWER_SHOPIFY, *SHOPIFY_ROWS], SHOPIFY_ITEMS),
        ([WOO, *WOO_ROWS], WOO_ITEMS),
    ],
    ids=["Shopify", "newer Shopify", "WooCommerce"],
)
def test_an_export_goes_in_paused_with_no_option_and_a_second_time_changes_nothing(run, file, expected):
    assert "Open for sale now: none" in run(file, "--dry-run")
    output = run(file)
    assert items() == expected
    assert all(values("paused"))
    assert "Left out" not in output
    assert "Warning" not in output
    assert "0 created, 0 changed, 6 unchanged" in run(file)
    assert items() == expected


def test_a_workbook_made_of_an_export_reads_the_same(run):
    rows = [[int(cell) if cell.isdigit() else cell or None for cell in row] for row in csv.reader([WOO[1:], *WOO_ROWS])]
    run(workbook(rows))
    assert items() == WOO_ITEMS


def test_whole_numbers_may_have_a_point(run):
    run(
        [
            WOO,
            "16.0,variable,,Scarf,0.0,,,,,1.0,,,,Blue,",
            "17.0,variation,,Scarf – Blue,1.0,,,,-2.0,0.0,,19,id:16,Blue,",
        ]
    )
    assert items() == [(17, "id:17", "Scarf – Blue", "19.00", 0, False, 0, 1)]


def test_the_commands_that_mapped_each_column_keep_every_term(run):
    maps = ["Title=name", "URL handle=parent", "Inventory quantity=stock", "Option1 value=option1", "Status=listed"]
    run([NEWER_SHOPIFY, *SHOPIFY_ROWS], "--ignore-others", *(f"--map={each}" for each in maps))
    run([WOO, *WOO_ROWS], "--ignore-others", "--map=Regular price=price", "--map=Published=listed")
    assert items() == SHOPIFY_ITEMS + WOO_ITEMS


def test_a_choice_of_the_user_replaces_the_shops_usual_column(run):
    file = woo(Sale_price=15, Cost=7)
    for options, price in [(["--ignore=Sale price"], 20), (["--map=Sale price=price"], 15), (["--map=Cost=price"], 7)]:
        run(file, *options, "--ignore=ID")
        assert values("id", "price") == [(1, price)]


def test_only_open_puts_new_items_on_sale_and_what_staff_set_stays(run):
    assert "Open for sale now: 1\n" in run([SHOPIFY, MUG], "--open")
    assert "1 unchanged" in run([SHOPIFY, MUG])
    catalog.save_item(1, {"paused": True, "shipping": Decimal("4.90"), "limit_per_user": 2})
    assert "1 unchanged" in run([SHOPIFY, MUG], "--open")
    assert "shipping from 4.90 to (none)" in run([SHOPIFY, MUG.replace("9.00,true", "9.00,false")])


def test_a_new_item_takes_the_shipping_of_its_drop(run):
    catalog.save_drop(3, {"name": "Mugs"}, for_all={"shipping": Decimal("4.90")})
    for outcome in ("1 created", "1 unchanged"):
        assert outcome in run([f"{SHOPIFY},drop_id", f"{MUG},3"])
        assert values("drop_id", "shipping", "paused") == [(3, Decimal("4.90"), True)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("pot,Pot,,true,Default Title,,,P,1,5,0.00,true,,active", ", column Variant Price: '0.00' "),
        ("pot,Pot,,true,Default Title,,,P,1,5,,true,,active", ", column Variant Price: is empty"),
        ("pot,Pot,,true,Default Title,,,P,1,5,0.10,true,,active", ", column Variant Price: Stripe charges no"),
        (
            "pot,Pot,,true,Default Title,,,P,1,some,4.00,true,,active",
            ", column Variant Inventory Qty: 'some' is not a num",
        ),
        ("pot,Pot,,true,Default Title,,,P,1,5,4.00,true,,sleeping", ", column Status: 'sleeping' must be"),
        ("pot,Pot,,false,Default Title,,,P,1,5,4.00,true,,archived", ": it is archived"),
        ("pot,Pot,,false,Default Title,,,M-1,1,5,4.00,true,,archived", ": row 3 has the same SKU, 'M-1'"),
        ("pot,Pot,,false,Default Title,,,M-1,1,5,4.00,true,,active", ": row 3 has the same SKU, 'M-1'"),
        ("po\0t,Pot,,true,Default Title,,,,1,5,4.00,true,,active", ", column Handle: "),
        (",Pot,,true,Default Title,,,,1,5,4.00,true,,active", ": it has no SKU, and nothing else"),
    ],
)
def test_a_row_that_cannot_be_an_item_is_left_out_and_named(run, settings, row, cause):
    settings.CURRENCY, settings.PAYMENT_PROVIDER = "USD", "stripe"
    for outcome in ("1 created, 0 changed, 0 unchanged", "0 created, 0 changed, 1 unchanged"):
        output = run([SHOPIFY, row, MUG])
        assert outcome in output
        assert f"Left out: row 2, 'Pot'{cause}" in output
        assert values("name") == ["Mug"]


def test_of_two_live_rows_with_one_sku_the_first_is_the_item(run):
    assert "row 3, 'Cup': row 2 has the same SKU" in run([SHOPIFY, MUG, MUG.replace("mug,Mug", "cup,Cup")])
    assert values("name") == ["Mug"]


def test_a_file_with_no_item_or_with_shifted_cells_is_refused(run):
    with pytest.raises(CommandError, match="row 2, 'Cap', column Type: is external"):
        run(woo(Type="external"))
    with pytest.raises(CommandError, match="Row 3: has 13 cells"):
        run([SHOPIFY, MUG, "pot,Pot,,true,Default Title,,P,1,5,4.00,true,,draft"])
    with pytest.raises(CommandError, match="Row 2: has 11 cells"):
        run([WOO, "18,simple,PIN,Pin,1,visible,,,9,1,3"])


def test_an_item_whose_product_is_archived_later_gets_unlisted(run):
    for row in (MUG, MUG.replace("M-1", "").replace("mug,", "cup,")):
        run([SHOPIFY, row], "--open")
        assert "listed from yes to no" in run([SHOPIFY, row.replace("active", "archived")])


def test_a_row_that_gets_a_sku_stays_its_item(run):
    run([SHOPIFY, MUG.replace("M-1", "")])
    run(woo(SKU=""))
    assert "sku from mug to M-1" in run([SHOPIFY, MUG])
    assert "sku from id:5 to CAP" in run(woo(Name="Red cap"))
    assert "sku from CAP to CAP-2" in run(woo(Name="Red cap", SKU="CAP-2"))
    assert values("id") == [1, 5]


@pytest.mark.parametrize("sku", ["LAMP", None])
def test_a_woocommerce_id_never_overwrites_an_unrelated_item(run, sku):
    catalog.save_item(5, {"name": "Lamp", "price": Decimal(40), "sku": sku}, 3)
    assert "a new id, as another item has theirs: 2" in run(woo())
    assert "1 unchanged" in run(woo())
    assert values("id", "sku", "name", "price") == [(5, sku, "Lamp", 40), (6, "CAP", "Cap", 20)]


@pytest.mark.parametrize(
    ("sale", "starts", "ends", "price", "note"),
    [
        (15, "", "", 15, "at their sale price"),
        (15, "2020-01-01 0:00:00", "2999-01-01 23:59:59", 15, "at their sale price"),
        (15, "2999-01-01 0:00:00", "", 20, "sale is not on now"),
        (15, "", "2020-01-01 23:59:59", 20, "sale is not on now"),
        (25, "", "", 20, "1 created"),
        ("", "1/2/2020", "", 20, "1 created"),
    ],
)
def test_a_sale_price_counts_while_its_sale_is_on(run, sale, starts, ends, price, note):
    assert note in run(woo(Sale_price=sale, Date_sale_price_starts=starts, Date_sale_price_ends=ends), "--dry-run")
    run(woo(Sale_price=sale, Date_sale_price_starts=starts, Date_sale_price_ends=ends))
    assert values("price") == [price]


def test_a_long_title_is_cut_before_its_options_and_the_quantity_may_be_absent(run):
    header, long = "Handle,Title,Option1 Value,Variant Price", "x" * 255
    file = [header, f"{long},{long},S,5", f"{long},,M,5"]
    assert "no count of their own: 2, 3" in run(file)
    assert values("name", "stock") == [(f"{'x' * 195}… - {size}", 0) for size in "SM"]
    assert "2 unchanged" in run(file)


def test_the_admin_keeps_choices_for_a_corrected_file_but_not_for_another_layout(run):
    operator = Operator(StaffUser.objects.create_superuser("olga"))

    def post(content, page=None, **fields):
        kept = page.context["kept"] | getattr(page.context.get("matching"), "data", {}) if page else {}
        return operator.post("/admin/import/goods/", {"file": SimpleUploadedFile("f.csv", content), **kept, **fields})

    page = post(b"id,name,price,stock,Status,Most\n1,Hat,x,5,old,2\n")
    page = post(
        b"id,name,price,stock,Status,Most\n1,Hat,x,5,old,2\n", page, **{"column-4": "-", "column-5": "limit_per_user"}
    )
    page = post(b"\xff", page)
    assert "not UTF-8" in page.text
    page = post(b"Most,id,name,price,stock,Status\n2,1,Hat,7,5,old\n", page)
    assert page.context["summary"].first_rows[0]["limit_per_user"] == 2
    page = post(f"{SHOPIFY}\n{MUG.replace('active', 'draft')}".encode(), page)
    assert page.context["summary"].first_rows[0]["listed"] is False
