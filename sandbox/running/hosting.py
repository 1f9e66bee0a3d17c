"""Offers a running system to the person at the terminal: its addresses, its login and a first order."""

from collections.abc import Callable
from contextlib import suppress

from common.outbound.discovery import announced
from sandbox.embedded.home import Home
from sandbox.embedded.servers import Servers
from sandbox.running import staff
from sandbox.running.stack import Stack
from sandbox.running.supervision import keep_running

ADMIN_PASSWORD_LENGTH = 24

GREETING = """\
Seckill is running at {url}

  Admin     {url}/admin/
  Login     {login}
  API docs  {url}/api/docs
  Logs      {logs}

{first_order}

Press Ctrl-C to stop."""
BY_BALANCE = """\
Stock an item, give a buyer money, and order:

  KEY={key}
  {curl} -X PUT {url}/api/goods/100 -d '{{"name": "Sneakers", "price": "99.00", "stock": 50}}'
  {curl} {url}/api/users/alice/top-ups -d '{{"amount": "500.00"}}'
  {curl} {url}/api/orders -d '{{"goodsId": 100, "userId": "alice"}}'"""
BY_CARD = """\
Stock an item, order it, and read the order. Open its paymentUrl, which takes a moment to appear:

  KEY={key}
  {curl} -X PUT {url}/api/goods/100 -d '{{"name": "Sneakers", "price": "99.00", "stock": 50}}'
  {curl} {url}/api/orders -d '{{"goodsId": 100, "userId": "alice"}}'
  {curl} '{url}/api/orders?userId=alice'"""
NO_PAYMENTS = """

No payments worker runs, so orders stay pending until your service answers them. Its broker:

  {broker}"""
CURL = 'curl -H "Authorization: Bearer $KEY" -H "Content-Type: application/json"'


def host(stack: Stack, home: Home, servers: Servers | None, say: Callable[[str], None]) -> None:
    """Greet the user and keep the stack running until Ctrl-C. Meanwhile other commands can find it."""
    # Servers of the user's own may hold a real shop, where nobody has asked for a superuser.
    login = _generated_login(stack, home) if servers else "your own; `seckill createsuperuser` makes one"
    # A key of the user's own may guard real money, so it stays off the screen.
    key_is_generated = stack.service_key == home.recall("service_key")
    first_order = BY_BALANCE if stack.env.get("SECKILL_PAYMENT_PROVIDER", "balance") == "balance" else BY_CARD
    if not stack.instances("payments"):
        first_order += NO_PAYMENTS
    with announced(home.path, stack.env), suppress(KeyboardInterrupt):
        say(
            GREETING.format(
                url=stack.url,
                login=login,
                logs=stack.log_dir,
                first_order=first_order.format(
                    url=stack.url,
                    key=stack.service_key if key_is_generated else "$SECKILL_SERVICE_KEY",
                    curl=CURL,
                    broker=stack.env["SECKILL_BROKER_URL"] if servers else "$SECKILL_BROKER_URL",
                ),
            )
        )
        keep_running(stack, servers, say)
    say("Stopping...")


def _generated_login(stack: Stack, home: Home) -> str:
    password = home.secret("admin_password", ADMIN_PASSWORD_LENGTH)
    works = staff.ensure_superuser(stack, password)
    return f"{staff.USERNAME} / {password if works else '(the password you gave it)'}"
