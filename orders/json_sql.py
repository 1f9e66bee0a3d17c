"""SQL that writes JSON as text.

`row_to_json` looks up every type again for each row, and takes 25% more CPU in the benchmark `page`.
Each function takes SQL for a value, and returns what `json_object` takes for a field.
"""

from typing import NamedTuple


class Enclosed(NamedTuple):
    """SQL for some text, which stands between two pieces of JSON's punctuation."""

    before: str
    sql: str
    after: str


def json_object(fields: dict[str, str | Enclosed]) -> str:
    """An expression of the type text. Each argument of `concat` costs time in every row, so literals are joined."""
    arguments: list[str] = []
    previous = "{"
    for name, value in fields.items():
        before, sql, after = value if isinstance(value, Enclosed) else ("", value, "")
        arguments += [f"""'{previous}{"," if arguments else ""}"{name}":{before}'""", sql]
        previous = after
    return f"concat({', '.join(arguments)}, '{previous}}}')"


def text(sql: str) -> str:
    """Any text, or null."""
    return f"coalesce(to_json({sql}), 'null')"


def raw(sql: str) -> str:
    """A number, a boolean or JSON, or null."""
    return f"coalesce(({sql})::text, 'null')"


def quoted(sql: str) -> Enclosed:
    """Only for a value that is never null and needs no escaping, such as an amount or a UUID."""
    return Enclosed('"', sql, '"')


def array(sql: str) -> Enclosed:
    """From elements that commas already separate."""
    return Enclosed("[", sql, "]")


def moment(sql: str) -> str:
    """As `documents.time_text` writes it, or null."""
    return raw(rf"""to_char({sql}, '\"YYYY-MM-DD"T"HH24:MI:SS.USTZH:TZM\"')""")
