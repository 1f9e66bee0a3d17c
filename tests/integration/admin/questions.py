"""A form that comes back to ask before it saves."""

import html
import re


def question(response):
    return html.unescape(response.text.partition('id="question"')[2].partition("</ul>")[0])


def agree(operator, url, asked, **fields):
    """Tick the box, and save again."""
    return operator.confirm(url, asked, agreed=re.search(r'name="agreed" value="(\w+)"', asked.text)[1], **fields)
