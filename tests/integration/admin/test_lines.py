"""Entries and an item's line, as support sees them."""

import pytest

from orders.line import serving
from tests.integration.admin.support import ITEMS, log, notices
from tests.integration.line.support import entered, field, in_drawn_order, item, let_the_start_pass, raffle

ENTRIES = "/admin/orders/entry/"
LINE = f"{ENTRIES}line/1/"


@pytest.fixture
def line(databases):
    raffle(stock=1)
    return entered("ann", "<b>bob</b>", "cy")


def draw():
    let_the_start_pass()
    serving.move_lines()


def test_no_page_and_no_filter_tells_the_draw_beforehand(operator, line):
    seed = item().secret_seed
    pages = [LINE, ENTRIES, f"{ENTRIES}{line[0]}/change/", ITEMS, f"{ITEMS}1/change/"]

    shown = [operator.get(page) for page in pages]

    assert [page.status_code for page in shown] == [200] * len(pages)
    assert not any(seed in page.text for page in shown)
    assert not any(entry_id in shown[0].text for entry_id in line)
    assert "It waits for the draw" in shown[2].text
    assert operator.get(ENTRIES, {"turn__lt": -(2**62)}).status_code == 400
    assert operator.get(ITEMS, {"secret_seed__startswith": seed[0]}).status_code == 400
    draw()
    assert seed in operator.get(LINE).text


def test_an_entry_says_why_it_has_no_order(operator, line):
    draw()
    winner, second, third = in_drawn_order(line)

    def page(entry_id):
        return operator.get(f"{ENTRIES}{entry_id}/change/").text

    assert "drawn at position 1 of 3. Its turn came" in page(winner)
    assert field("orderSn", [winner])[0] in page(winner)
    assert "drawn at position 2 of 3. It is next. It wants 1, with 0 free." in page(second)
    assert "1 entry waits before it" in page(third)
    glance = operator.get(LINE).text
    assert glance.index(second) < glance.index(third)
    assert "<b>bob" not in glance + operator.get(ENTRIES).text
    assert operator.listed(ENTRIES, q="cy") == operator.listed(ENTRIES, user_id="cy") == line[2:]
    assert operator.listed(ENTRIES, status__exact=1, goods__id__exact=1) == [winner]


def test_cancelling_takes_a_permission_and_only_bars_a_served_entry(operator, clerk, line):
    draw()
    winner, second, _ = in_drawn_order(line)
    clerk("orders.view_entry").choose(ENTRIES, "cancel", second, confirmed=1, reason="No")
    assert field("status", [second]) == ["waiting"]
    assert clerk("orders.view_order").get(LINE).status_code == 403

    refused = operator.act(ENTRIES, "cancel", winner, reason="No", bar="")
    done = operator.act(ENTRIES, "cancel", winner, second, reason="Forty <accounts>")

    assert "The entry is served and cannot be cancelled now." in notices(refused)
    assert "stays until you cancel or refund it" in notices(done)
    assert (field("status", [winner, second]), "Cancelled as fake." in log()) == (["served", "cancelled"], True)
    page = operator.get(f"{ENTRIES}{second}/change/").text
    assert "It was cancelled as fake by olga, with the reason “Forty &lt;accounts&gt;”." in page
    assert field("barred", [winner, second]) == [True, True]
