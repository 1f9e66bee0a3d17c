"""`seckill rehearse` against a deployment that takes cards."""

import json
import shlex
import sys

import pytest

POST = "import sys, http.client as h; u = sys.argv[1].split('/', 3); c = h.HTTPConnection(u[2])"
PAY = shlex.join([sys.executable, "-S", "-c", f"{POST}; c.request('POST', '/' + u[3]); c.getresponse()"])


@pytest.fixture(scope="module")
def shop(module_system):
    return module_system(cards=True)


def rehearse(shop, *arguments):
    return shop.seckill("rehearse", "--url", shop.url, "--orders", 6, "--units", 4, *arguments, check=False)


def test_the_command_pays_for_every_order_at_the_given_price(shop):
    done = rehearse(shop, "--price", "2.50", "--pay-with", PAY, "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["orders"] == {"paid": 4}
    assert list(shop.stripe.account.held().values()) == [250] * 4


def test_a_command_that_fails_is_named_and_fails_the_rehearsal(shop):
    done = rehearse(shop, "--pay-with", "false", "--seconds", 4)
    assert done.returncode == 1
    assert "--pay-with ended with 1" in done.stderr


def test_without_a_command_the_refusal_says_what_to_give(shop):
    done = rehearse(shop)
    assert done.returncode == 1
    assert "give --pay-with and a --price" in done.stderr
