"""The OpenAPI document, from the routes' signatures."""

import inspect
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any, get_args, get_origin

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from common.refusals import Code, Refusal
from common.web import idempotency, problems
from common.web.exchange import Answer
from common.web.routing import Access, Created, Route

_SECURITY = {
    "type": "http",
    "scheme": "bearer",
    "description": "The service key (SECKILL_SERVICE_KEY), or a buyer's token on the routes that take one.",
}

Json = dict[str, Any]


class _ForClients(GenerateJsonSchema):
    def default_schema(self, schema: Any) -> Json:
        """Never `default`: a generated client would send it, and to an item, null means "clear" and not "keep"."""
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        """Generators name their classes by titles, so that an order's `status` would clash with an entry's."""
        return False


def document(routes: Iterable[Route], events: Iterable[type], info: Json) -> Json:
    schemas: Json = {}
    _reference(problems.Problem, schemas)
    paths: Json = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = operation(route, schemas)
    webhooks = {shape.__name__: {"post": _webhook(shape, schemas)} for shape in events}
    components = {"schemas": schemas, "securitySchemes": {"Token": _SECURITY}}
    return {"openapi": "3.1.0", "info": info, "paths": paths, "webhooks": webhooks, "components": components}


def operation(route: Route, schemas: Json) -> Json:
    name, codes = route.handle.__name__, list(route.codes)
    described: Json = {
        "operationId": name,
        "summary": name.replace("_", " ").title(),
        "description": inspect.getdoc(route.handle),
        "tags": [route.path.split("/")[2]],
        "parameters": _parameters(route),
    }
    if route.access is not Access.PUBLIC:
        described["security"] = [{"Token": []}]
        codes += problems.TOKEN_CODES
    if "key" in route.types:
        codes.append(Code.IDEMPOTENCY_KEY_REUSED)
    if (body := route.types.get("body", bytes)) is not bytes:
        described["requestBody"] = {"required": not route.body_is_optional, "content": _content(body, schemas)}
    described["responses"] = _successes(route, schemas) | problems.documented(*codes)
    return described


def _webhook(shape: type, schemas: Json) -> Json:
    return {
        "description": shape.__doc__,
        "requestBody": {"required": True, "content": _content(shape, schemas)},
        "responses": {"2XX": {"description": "The event is stored. After any other answer it is posted again."}},
    }


def _parameters(route: Route) -> list[Json]:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": TypeAdapter(route.types[name]).json_schema()}
        for name in route.pattern.groupindex
    ]
    if query := route.types.get("query"):
        for name, field in query.model_json_schema(schema_generator=_ForClients)["properties"].items():
            text = {"description": field["description"]} if "description" in field else {}
            schema = field["anyOf"][0] if "anyOf" in field else field  # A query string has no null.
            parameters.append({"name": name, "in": "query", "required": False, "schema": schema, **text})
    if "key" in route.types:
        parameters.append(idempotency.PARAMETER | {"required": route.needs_key})
    return parameters


def _successes(route: Route, schemas: Json) -> dict[int, Json]:
    returned = route.types["return"]
    shapes = {}
    for shape in get_args(returned) or [returned]:
        if get_origin(shape) is Created:
            [shapes[201]] = get_args(shape)
        elif not issubclass(shape, Refusal | Answer):
            shapes[route.status] = shape
    return {
        status: {"description": HTTPStatus(status).phrase, "content": _content(shape, schemas)}
        for status, shape in shapes.items()
    }


def _content(shape: type, schemas: Json) -> Json:
    return {"application/json": {"schema": _reference(shape, schemas)}}


def _reference(shape: type, schemas: Json) -> Json:
    schema = TypeAdapter(shape).json_schema(ref_template="#/components/schemas/{model}", schema_generator=_ForClients)
    schemas |= schema.pop("$defs", {}) | {shape.__name__: schema}
    return {"$ref": f"#/components/schemas/{shape.__name__}"}
