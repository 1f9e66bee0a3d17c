"""The drill's comparison of its drop notices what a fault could leave behind."""

import pytest

from orders.line import serving
from orders.line.entering import EntryRequest, enter
from orders.models import Order
from sandbox.drill.drop import RAFFLE, Drop, Try
from tests.integration import by_hand
from tests.integration.line.support import buyers, let_the_start_pass, raffle, withdraw

SWAP_THE_FIRST_AND_THE_LAST = """
    UPDATE entries SET position = -position WHERE position IN (1, 12);
    UPDATE entries SET position = 13 + position WHERE position < 0
"""


@pytest.mark.parametrize(
    ("damage", "check"),
    [
        ("DELETE FROM entries WHERE user_id = 'fan-2'", "lost_entry"),
        ("UPDATE entries SET status = 0, finished_at = NULL WHERE user_id = 'fan-0'", "wrong_entry"),
        ("UPDATE entries SET user_id = 'fan-1' WHERE user_id = 'fan-0'", "second_chance"),
        ("UPDATE goods SET entries_hash = md5('')", "wrong_list"),
        ("UPDATE goods SET secret_seed = md5('')", "wrong_draw"),
        ("UPDATE entries SET position = 99 WHERE position = 12", "wrong_position"),
        (SWAP_THE_FIRST_AND_THE_LAST, "overtaken"),
        ("UPDATE orders SET user_id = 'fan-0'", "over_the_limit"),
        ("UPDATE orders SET order_sn = gen_random_uuid()", "extra_order"),
        ("UPDATE goods SET sold = 1", "wrong_stock"),
    ],
)
def test_the_comparison_names_what_is_unfair(databases, damage, check):
    fans = buyers(13, "fan-")
    drop = Drop(seed=1, fans=0)
    drop.units, drop.payers = 2, set(fans)
    raffle(RAFFLE, stock=2)
    answers = enter([EntryRequest(RAFFLE, fan) for fan in fans])
    answers += withdraw([answer["entryId"] for answer in answers[:2]])
    answers += enter([EntryRequest(RAFFLE, "fan-1")])
    drop.tries = [Try("", answer["userId"], RAFFLE, False, answers=[answer]) for answer in answers]
    let_the_start_pass()
    serving.move_lines()
    by_hand.deliver("result", *({"orderSn": order.pk, "status": 0} for order in Order.objects.all()))
    assert list(drop.compare(databases.env, cards=True)) == []

    databases.sql("orders", damage)

    assert check in {finding.check for finding in drop.compare(databases.env, cards=True)}
