"""The runbook as a page of the admin, and where in it each problem's remedy is."""

import functools
from importlib import resources

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.safestring import SafeString
from django.utils.text import slugify
from markdown_it import MarkdownIt

BACKLOG = "backlog-orders-stay-pending"  # Its table has every cause that is not listed here.
SECTIONS = {
    "needs_attention": "messages-need-attention",
    "orders_dead_letters": "dead-letters",
    "payments_dead_letters": "dead-letters",
    "audit_failed": "inconsistent-state-the-audit-fails",
    "switched_off": "a-periodic-task-is-switched-off",
    "slowed_down": "a-periodic-task-is-switched-off",
    "task_overdue": "a-periodic-task-is-switched-off",
    "refund_failed": "a-refund-has-failed",
    "orders_replication": "replication-has-stalled",
    "payments_replication": "replication-has-stalled",
    "orders_standby_missing": "a-standby-is-missing",
    "payments_standby_missing": "a-standby-is-missing",
    "provider": "card-payments",
    "draw_late": "raffles-and-lines",
    "webhook_failing": "webhooks",
    "events_undelivered": "webhooks",
}


def section_for(problem: str) -> str:
    return SECTIONS.get(problem, BACKLOG)


def page(request: HttpRequest) -> HttpResponse:
    context = admin.site.each_context(request) | {"title": "Runbook", "text": as_html()}
    return TemplateResponse(request, "monitoring/runbook.html", context)


@functools.cache
def as_html() -> SafeString:
    markdown = MarkdownIt("js-default")  # With tables, and with HTML escaped.
    source = resources.files("operations").joinpath("runbook.md").read_text("utf-8")  # A link to docs/runbook.md.
    tokens = markdown.parse(source.removeprefix("# Runbook"))
    for at, token in enumerate(tokens):
        if token.type == "heading_open":
            token.attrSet("id", slugify(tokens[at + 1].content))
        for link in token.children or ():
            if link.type == "link_open" and not str(link.attrs["href"]).startswith("#"):
                link.attrs = {"data-page": link.attrs["href"]}  # The manual's other pages are not served.
    return SafeString(markdown.renderer.render(tokens, markdown.options, {}))
