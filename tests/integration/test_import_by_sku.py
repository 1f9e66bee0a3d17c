"""Matching by SKU, and the product exports of other shops. The files follow those shops' documented layouts."""

import csv
import io
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command

from orders import catalog
from orders.models import Goods

SHOPIFY = [
    "Title,URL handle,Description,Vendor,Published on online store,Status,SKU,Option1 name,Option1 value,Option2 name,"
    "Option2 value,Price,Compare-at price,Inventory tracker,Inventory quantity,Weight value (grams),Product image URL,"
    "Image position",
    'Trail shoe,trail-shoe,"<p>Light,\nand dry.</p>",Acme,TRUE,active,TR-42-R,Size,42,Colour,Red,120.00,,shopify,5,800,'
    "https://example.com/1.jpg,1",
    ",trail-shoe,,,,,TR-43-R,,43,,Red,125.00,,shopify,-1,820,https://example.com/2.jpg,2",
    ",trail-shoe,,,,,,,,,,,,,,,https://example.com/3.jpg,3",
    "Socks,socks,,Acme,TRUE,active,'0071,Title,Default Title,,,9.00,12.00,shopify,40,50,,",
    "Rain cap,rain-cap,,Acme,TRUE,draft,CAP-S,Size,S,,,20.00,,shopify,3,90,,",
    ",rain-cap,,,,,CAP-M,,M,,,20.00,,shopify,4,90,,",
]
OLDER_SHOPIFY_HEADINGS = {
    "URL handle": "Handle",
    "SKU": "Variant SKU",
    "Price": "Variant Price",
    "Inventory quantity": "Variant Inventory Qty",
}
WOOCOMMERCE = [
    '\ufeffID,Type,SKU,Name,Published,"Is featured?","Date sale price starts","In stock?",Stock,"Sale price",'
    '"Regular price",Parent,"Grouped products",Position,"Attribute 1 name","Attribute 1 value(s)"',
    '11,variation,HOOD-S,"Hoodie - S",1,0,,1,7,,45,HOOD,,1,Size,S',
    '12,variable,HOOD,Hoodie,1,0,,1,30,,,,,0,Size,"S, M"',
    '13,variation,HOOD-M,"Hoodie - M",1,0,,1,parent,,45,HOOD,,2,Size,M',
    '14,simple,BELT,Belt,1,1,"2040-01-01 0:00:00",1,12,55,"65,50",,,0,,',
    '15,grouped,SET,"Gift set",1,0,,1,,,,,"BELT, HOOD",0,,',
    "16,variable,,Scarf,0,0,,1,,,,,,0,Colour,Blue",
    '17,variation,,"Scarf - Blue",1,0,,1,2,,19,id:16,,1,Colour,Blue',
    "18,simple,PIN,Pin,-1,0,,1,,,3,,,0,,",
]


@pytest.fixture
def run(databases, tmp_path):
    def command(lines, *options, mapping=None):
        (file := tmp_path / "file.csv").write_text("\r\n".join(lines))
        maps = [f"--map={heading}={column}" for heading, column in (mapping or {}).items()]
        call_command("import_goods", str(file), *maps, *options, stdout=(output := io.StringIO()), stderr=output)
        return output.getvalue()

    return command


def items():
    return [
        (item.id, item.sku, item.name, str(item.price), item.stock, item.listed)
        for item in Goods.objects.order_by("id")
    ]


def test_rows_are_matched_by_sku_and_new_ones_get_an_id(run, databases):
    catalog.save_item(40, {"name": "Hat", "price": Decimal(5), "sku": "HAT"}, 3)
    file = ["sku,name,price,stock,shipping,payWithinSeconds", "MUG,Mug,9,5,,", "HAT,Hat,6,99,4.90,86400"]
    assert "1 created, 1 changed" in run(file)
    assert "2 unchanged" in run(file)
    assert items() == [(40, "HAT", "Hat", "6.00", 3, True), (41, "MUG", "Mug", "9.00", 5, True)]
    terms = Goods.objects.order_by("id").values_list("shipping", "pay_within_seconds")
    assert list(terms) == [(Decimal("4.90"), 86400), (None, None)]
    databases.assert_balanced()


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        (["41,HAT,Hat,5,5"], "Row 2, column SKU: 'HAT' belongs to item 40"),
        (["40,CAP,Cap,5,5", ",HAT,Hat,5,5"], "Row 3, column SKU: 'HAT' belongs to item 40"),
        ([",MUG,Mug,5,5", ",MUG,Cup,5,5"], "Row 3, column SKU: 'MUG' is also in row 2"),
        ([",,Mug,5,5"], "Row 2, column id: is empty"),
        ([",TEE-S,Tee,5,5", ",TEE-M,,5,5"], "Row 3, column name: is empty"),
    ],
)
def test_a_row_that_is_not_exactly_one_item_is_refused(run, rows, fault):
    catalog.save_item(40, {"name": "Hat", "price": Decimal(5), "sku": "HAT"}, 3)
    with pytest.raises(CommandError, match=fault):
        run(["id,SKU,name,price,stock", *rows])
    assert Goods.objects.count() == 1


@pytest.mark.parametrize(("cells", "column"), [("-1,", "shipping"), (",0", "time"), (",99999999999", "time")])
def test_shipping_and_the_time_to_pay_have_the_apis_bounds(run, cells, column):
    with pytest.raises(CommandError, match=f"Row 2, column {column}: "):
        run(["sku,name,price,stock,shipping,time", f"MUG,Mug,9,5,{cells}"], mapping={"time": "pay_within_seconds"})


@pytest.mark.parametrize("renamed", [{}, OLDER_SHOPIFY_HEADINGS], ids=["current", "older"])
def test_a_shopify_export_goes_in_with_mapping_alone(run, renamed):
    header = ",".join(renamed.get(heading, heading) for heading in next(csv.reader(SHOPIFY)))
    mapping = {"Title": "name", "URL handle": "parent", "SKU": "sku", "Price": "price", "Inventory quantity": "stock"}
    mapping |= {"Option1 value": "option1", "Option2 value": "option2", "Status": "listed"}
    mapping = {renamed.get(heading, heading): column for heading, column in mapping.items()}
    output = run([header, *SHOPIFY[1:]], "--ignore-others", mapping=mapping)
    assert items() == [
        (1, "TR-42-R", "Trail shoe - 42 / Red", "120.00", 5, True),
        (2, "TR-43-R", "Trail shoe - 43 / Red", "125.00", 0, True),
        (3, "0071", "Socks", "9.00", 40, True),
        (4, "CAP-S", "Rain cap - S", "20.00", 3, False),
        (5, "CAP-M", "Rain cap - M", "20.00", 4, False),
    ]
    assert "no price: 4\n" in output
    assert "5 unchanged" in run([header, *SHOPIFY[1:]], "--ignore-others", mapping=mapping)


def test_a_woocommerce_export_goes_in_with_mapping_alone(run):
    output = run(WOOCOMMERCE, "--ignore-others", mapping={"Regular price": "price", "Published": "listed"})
    assert items() == [
        (11, "HOOD-S", "Hoodie - S", "45.00", 7, True),
        (13, "HOOD-M", "Hoodie - M", "45.00", 0, True),
        (14, "BELT", "Belt", "65.50", 12, True),
        (17, None, "Scarf - Blue", "19.00", 2, False),
        (18, "PIN", "Pin", "3.00", 0, False),
    ]
    assert "no price: 3, 6, 7\n" in output
    assert "no count of their own: 4, 9\n" in output
