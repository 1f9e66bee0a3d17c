"""A route that is served on the event loop, and its part of the OpenAPI document."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, NamedTuple

import orjson
from pydantic import TypeAdapter

from common.refusals import Code, Refusal
from common.web import problems
from common.web.routes import ServiceKeyOrBuyerToken

JSON_HEADERS = [(b"content-type", b"application/json")]


class HotRequest(NamedTuple):
    headers: dict[bytes, bytes]
    body: bytes
    argument: str  # The path's last segment, if the route has a parameter there.
    query: bytes


@dataclass(frozen=True)
class HotRoute:
    method: str
    path: str
    handle: Callable[[HotRequest], Awaitable[object]]  # Gives a document, or gives or raises a Refusal.
    answer: type
    status: int = 200
    body: type | None = None
    parameters: Sequence[dict[str, Any]] = ()
    codes: Sequence[Code] = ()
    public: bool = False

    async def answer_to(self, request: HotRequest) -> problems.Answer:
        try:
            outcome = await self.handle(request)
        except Refusal as refusal:
            return problems.answer_to(refusal)
        if isinstance(outcome, Refusal):
            return problems.answer_to(outcome)
        return problems.Answer(self.status, JSON_HEADERS, orjson.dumps(outcome))

    def serves(self, path: str) -> bool:
        return path.rpartition("/")[0] == self.path.rpartition("/")[0] if "{" in self.path else path == self.path

    def add_to(self, document: dict[str, Any]) -> None:
        def content(shape: type) -> dict[str, Any]:
            document["components"]["schemas"].setdefault(shape.__name__, TypeAdapter(shape).json_schema())
            return {"application/json": {"schema": {"$ref": f"#/components/schemas/{shape.__name__}"}}}

        refusals = problems.documented(*self.codes, *(() if self.public else problems.TOKEN_CODES))["responses"]
        success = {"description": HTTPStatus(self.status).phrase, "content": content(self.answer)}
        operation: dict[str, Any] = {
            "operationId": self.handle.__name__,
            "summary": self.handle.__name__.replace("_", " ").title(),
            "description": inspect.getdoc(self.handle),
            "tags": [self.path.split("/")[2]],
            "parameters": list(self.parameters),
            "responses": {self.status: success, **refusals},
        }
        if self.body is not None:
            operation["requestBody"] = {"required": True, "content": content(self.body)}
        if not self.public:
            operation["security"] = [{ServiceKeyOrBuyerToken.__name__: []}]
        document["paths"].setdefault(self.path, {})[self.method.lower()] = operation
