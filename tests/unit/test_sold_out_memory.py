import time

from common.refusals import Code, Refusal
from common.web.problems import as_answer
from orders.taking.sale_rules import SoldOut
from orders.web.sold_out import CROWD, REMEMBER_SECONDS, SoldOutItems


def test_a_crowds_refusal_is_remembered_for_its_item_and_not_for_long(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    memory, refusal = SoldOutItems(), SoldOut(Code.SOLD_OUT, "None left.", goodsId=1)

    memory.learn([refusal] * CROWD)

    assert (memory.answer_for(1), memory.answer_for(2)) == (as_answer(refusal), None)
    now[0] += REMEMBER_SECONDS
    assert memory.answer_for(1) is None


def test_a_few_requests_and_an_item_with_units_left_are_not_remembered():
    memory = SoldOutItems()

    memory.learn([Refusal(Code.SOLD_OUT, "Only 2 left.", goodsId=1)] * CROWD)
    assert memory.answer_for(1) is None
    memory.learn([SoldOut(Code.SOLD_OUT, "None left.", goodsId=1)])
    assert memory.answer_for(1) is None
