"""The stated limits on input. Anything past one is refused before it reaches a database."""

from decimal import Decimal

MAX_BODY_BYTES = 16 * 1024  # A hundred times the largest honest API request.
MAX_HEADER_BYTES = 16 * 1024  # A request's target and all its headers.
BODY_SECONDS = 10.0  # For a whole body to arrive.
IDLE_CONNECTION_SECONDS = 75.0  # By default. Above a load balancer's usual 60, so that it closes first.
MAX_PARAMETERS = 1000  # In a query string; Django's own limit.
MAX_IMPORT_BYTES = 50 * 1024 * 1024  # About a million users as CSV.
MAX_IMPORT_USERS = 1_000_000  # Their ids stay in memory, to find duplicates.
MAX_IMPORT_ITEMS = 10_000  # Those that change are locked together.
MAX_MESSAGE_BYTES = 16 * 1024 * 1024  # RabbitMQ 4's own default.
MAX_QUANTITY = 10_000  # Units in one line item.
MAX_DROP_ITEMS = 500  # The drop's public answer has them all, in about 300 kB.
MAX_LINE_ITEMS = 20  # In one order.
MAX_IDENTITIES = 5  # That the shop gives one entry.
MAX_METADATA_NAMES = 20
MAX_METADATA_BYTES = 2000  # Its names and values together, in UTF-8.
MAX_ADJUSTMENTS = 1_000  # Of one order.
MAX_STOCK = 1_000_000_000  # Units in one stock movement, and the largest per-buyer limit.
MAX_ID = 2**53 - 1  # The largest integer that every JSON reader keeps exact.
MAX_AMOUNT = Decimal("999999999999.99")  # A price or a top-up.
MAX_ORDER_AMOUNT = MAX_AMOUNT * MAX_QUANTITY  # Fits numeric(18, 2).
MAX_BALANCE = MAX_ORDER_AMOUNT  # A hundredth of numeric(20, 2), so that refunds always fit.
MAX_ATTEMPTS = 1_000  # Payments of one order; each leaves a ledger row for ever.
MAX_USER_ID_LENGTH = 255  # OpenID Connect's limit on a subject.
MAX_URL_LENGTH = 5000  # A provider's pay page.
MAX_KEY_LENGTH = 255  # An Idempotency-Key.
MAX_TEXT_LENGTH = 200  # A name, a reference or a decline reason.
MAX_PAY_WITHIN_SECONDS = 30 * 24 * 3600
MAX_NEW_CARDS_A_DAY = 5  # Of one buyer. Each is a page at the provider, on which cards can be tried.
MAX_NOTICE_SECONDS = 3600  # For which one result can put off the resending of a request.
MAX_WAIT_SECONDS = 30  # Below the 60 s after which most proxies give up.
