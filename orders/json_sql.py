"""SQL that writes JSON as text. It is faster than `row_to_json`, which looks up every type again for each row.

Each function takes SQL for a value and returns arguments for `concat`, which `json_object` puts together.
"""

import re

# Each argument of `concat` costs time in every row, so a quote or a bracket joins the name beside it.
_BETWEEN_LITERALS = re.compile(r"""(?<=[":\]])', '(?=[",\[}])""")


def json_object(fields: dict[str, str]) -> str:
    """An expression of the type text."""
    members = [f"""'{"," if position else "{"}"{name}":', {fields[name]}""" for position, name in enumerate(fields)]
    return _BETWEEN_LITERALS.sub("", f"concat({', '.join(members)}, '}}')")


def text(sql: str) -> str:
    """Any text, or null."""
    return f"coalesce(to_json({sql}), 'null')"


def raw(sql: str) -> str:
    """A number, a boolean or JSON, or null."""
    return f"coalesce(({sql})::text, 'null')"


def quoted(sql: str) -> str:
    """Only for a value that is never null and needs no escaping, such as an amount or a UUID."""
    return f"""'"', {sql}, '"'"""


def moment(sql: str) -> str:
    """As `documents.time_text` writes it, or null."""
    return raw(rf"""to_char({sql}, '\"YYYY-MM-DD"T"HH24:MI:SS.USTZH:TZM\"')""")
