"""The shapes of request bodies, query strings and the ids in paths."""

import functools
from collections.abc import Callable
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, field_validator
from pydantic.alias_generators import to_camel

from common import limits
from common.refusals import Code, Refusal
from common.values import OrderSn, explain

_UUID = TypeAdapter[str](OrderSn)


def uuid_in(segment: str, not_found: Callable[[], Refusal]) -> str:
    """No order, entry or card has a malformed id, so that is a 404 like any other unknown one."""
    try:
        return _UUID.validate_python(segment)
    except ValidationError:
        raise not_found() from None


class Body(BaseModel):
    """A request body. An unknown field is refused, since a misspelt limit would otherwise be no limit."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid")


class Filter(BaseModel):
    """A query string. An empty value, as a form or a first page's cursor sends, filters nothing."""

    model_config = ConfigDict(frozen=True)

    @field_validator("*", mode="before")
    @classmethod
    def none_if_empty(cls, value: object) -> object:
        return None if value == "" else value

    @classmethod
    def of(cls, parameters: dict[str, str]) -> Self:
        """An unknown parameter, such as a cache buster, is ignored. A misspelt one would widen a list unnoticed."""
        names = _names_by_letters(cls)
        for given in parameters:
            if (meant := names.get(_letters(given), given)) != given:
                raise Refusal(Code.INVALID_REQUEST, f"{given[:40]}: is spelt {meant}")
        try:
            return cls.model_validate(parameters)
        except ValidationError as error:
            raise Refusal(Code.INVALID_REQUEST, explain(error)) from None


class WaitQuery(Filter):
    wait: Annotated[float | None, Field(ge=0, le=limits.MAX_WAIT_SECONDS, description="In seconds.")] = None


@functools.cache
def _names_by_letters(shape: type[BaseModel]) -> dict[str, str]:
    return {_letters(name): name for name in shape.model_fields}


def _letters(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")
