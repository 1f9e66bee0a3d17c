"""Matching rows to items by their SKU."""

import io
from decimal import Decimal

import pytest
from django.core.management import CommandError, call_command

from orders.items import catalog
from orders.models import Goods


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


def test_a_file_of_ones_own_with_a_parent_column_has_variants_and_stays_strict(run):
    file = ["sku,Art,name,price,stock,option1", "TEE,,Tee,,,", "TEE-S,TEE,,9,-1,S", "TEE-M,TEE,,9,4,M"]
    with pytest.raises(CommandError, match="Row 5, column price: 'x' is not a number"):
        run([*file, "TEE-L,TEE,,x,4,L"], mapping={"Art": "parent"})
    output = run(file, mapping={"Art": "parent"})
    assert items() == [(1, "TEE-S", "Tee - S", "9.00", 0, True), (2, "TEE-M", "Tee - M", "9.00", 4, True)]
    assert "no price: 2\n" in output
    assert "Open for sale now: 2\n" in output
