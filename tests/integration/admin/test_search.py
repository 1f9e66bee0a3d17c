"""The one search, with balances. `cards/test_runbook.py` has a buyer who pays by card."""

from operations.admin import paging
from tests.integration.admin.support import ITEMS, ORDERS, SEARCH, item, paid, placed
from tests.integration.admin.test_outages import payments_down
from tests.integration.line.support import entered, raffle


def test_any_of_a_buyers_numbers_finds_all_that_they_have(operator):
    raffle(stock=1), item(2)
    [entry_id, _] = entered("ann", "bob")
    first, second = paid(goods_id=2, reference="cart 9"), placed(goods_id=2)
    placed("bob", 2)
    short = first[-8:], f" #{second[-8:].upper()} ", f"Order {first[-8:]}", entry_id[-8:], f"Entry {entry_id[-8:]}"
    for typed in ("ann", first, "cart 9", entry_id, *short):
        found = operator.found(q=typed)
        assert (found["orders"], found["entries"], found["buyers"]) == ([second, first], [entry_id], ["ann"]), typed
        assert [row.split()[0] for row in found["ledger"]] == ["Charge", "Top-up"]
    assert operator.found(user_id="ann") == found
    assert operator.found(q="an") == operator.found(q=" ") == {}
    assert operator.get(SEARCH, {"q": "\0"}).status_code == 400


def test_a_text_that_fits_two_buyers_shows_both_rows_and_chooses_neither(operator):
    item()
    of_ann = placed("ann")
    of_other = placed(of_ann[-8:])
    assert operator.found(q=of_ann[-8:]) == {"orders": [of_other, of_ann]}


def test_a_short_number_that_the_scan_did_not_reach_is_not_called_unknown(operator, monkeypatch):
    item()
    oldest, *_ = placed("ann"), placed("bob"), placed("cy")
    monkeypatch.setattr(paging, "WINDOW_ROWS", 1)
    monkeypatch.setattr(paging, "SCAN_SECONDS", 0)
    page = operator.get(SEARCH, {"q": oldest[-8:]}).text
    assert ("There may be more" in page, "Nothing was found" in page) == (True, False)


def test_the_search_shows_only_lists_that_one_may_view_and_can_reach(operator, clerk, databases):
    item()
    order_sn = paid()
    assert clerk("orders.view_order").found(q="ann") == {"orders": [order_sn]}
    assert clerk("orders.view_goods").found(q=order_sn) == {}
    with payments_down(databases):
        page = operator.get(SEARCH, {"q": "ann"}).text
    assert order_sn in page
    assert "payments database is unavailable" in page


def test_a_list_is_filtered_only_by_its_own_filters(operator):
    assert operator.get(ORDERS, {"reference__startswith": "a"}).status_code == 400
    assert operator.get(ITEMS, {"line__isnull": "True", "paused__exact": 1, "drop_id": 1}).status_code == 200
