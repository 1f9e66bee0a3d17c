"""The route for the provider's webhooks."""

from common.web.exchange import Answer, Request
from common.web.routing import Access, Routes
from common.web.threads import Threads
from payments import notifications
from payments.providers import provider

routes = Routes()

# Only verified notifications get this far, so no other traffic can make the provider wait.
_threads = Threads("notifications", count=2, backlog=1000)


@routes.post("/api/payments/notifications", Access.PUBLIC, max_body=notifications.MAX_BODY_BYTES)
async def take_notification(request: Request, body: bytes) -> Answer:
    if hints := notifications.verify(body, request.header):
        await _threads.run(notifications.keep, hints)
    return Answer(200, [("content-type", "text/plain; charset=utf-8")], provider().acknowledgement.encode())
