import os
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import jsonschema_rs
import pytest

from common.refusals import Code
from seckill_project.api import ROUTES
from tests.acceptance.shop import support
from tests.deployment.support import run
from tests.harness import wait_until

DOCS = Path(__file__).parents[3] / "docs"
GENERATOR = "openapi-python-client==0.29.1"
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,"
CHECKS += "response_headers_conformance,unsupported_method"


def operations(document):
    return [(f"{method.upper()} {path}", op) for path, ops in document["paths"].items() for method, op in ops.items()]


def test_every_route_has_a_description_examples_and_error_codes(anonymous):
    document = anonymous.get("/api/openapi.json").json()
    schemas = document["components"]["schemas"]
    assert len(operations(document)) == len(ROUTES)
    for route, operation in operations(document):
        assert operation["description"], route
        bodies = [operation["requestBody"]] if "requestBody" in operation else []
        for status, response in operation["responses"].items():
            if int(status) < 400:
                bodies.append(response)
            else:
                example = response["content"]["application/problem+json"]["example"]
                assert f"`{example['code']}`" in response["description"], route
        for body in bodies:
            [name] = re.findall(r"#/components/schemas/(\w+)", str(body))
            [example] = schemas[name]["examples"]
            jsonschema_rs.validate({"$ref": f"#/components/schemas/{name}", **document}, example)
        for parameter in operation["parameters"]:
            assert parameter["in"] != "path" or "example" in parameter, (route, parameter["name"])


def test_the_manual_names_every_route_and_error_code(anonymous):
    manual = (DOCS / "api.md").read_text()
    routes = [route for route, _ in operations(anonymous.get("/api/openapi.json").json())]
    assert [name for name in [*routes, *Code] if f"`{name}`" not in manual] == []


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(inner)


def test_a_generated_client_gets_no_default_to_send_and_one_type_for_each_id(anonymous):
    objects = list(objects_in(anonymous.get("/api/openapi.json").json()))
    assert [each for each in objects if "default" in each] == []
    fields = [field for each in objects for field in each.get("properties", {}).items()]
    fields += [(each["name"], each["schema"]) for each in objects if "in" in each]
    for name in ("entryId", "orderSn"):
        schemas = [inner for field, schema in fields if field == name for inner in objects_in(schema)]
        assert {(each.get("type"), each.get("format")) for each in schemas} - {("null", None), (None, None)} == {
            ("string", None)
        }


def test_events_and_problems_have_just_the_fields_that_the_document_gives(shop, api, anonymous):
    document = anonymous.get("/api/openapi.json").json()

    def check(name, value):
        assert value.keys() <= document["components"]["schemas"][name]["properties"].keys()
        jsonschema_rs.validate({"$ref": f"#/components/schemas/{name}", **document}, value)

    buyer = support.new_buyer(shop, "10")
    paid = support.order_in(shop, "paid", support.new_item(shop), buyer)["orderSn"]
    api.post(
        f"/api/orders/{paid}/adjustments", json={"refund": "1.00"}, headers={"Idempotency-Key": paid}
    ).raise_for_status()
    raffle = support.new_item(shop, line="raffle", startsAt="2099-01-01T00:00:00Z")
    entry = {"goodsId": raffle, "userId": buyer}
    entry_id = api.post("/api/entries", json=entry).json()["entryId"]
    api.post(f"/api/entries/{entry_id}/cancel", json={"bar": True}).raise_for_status()
    check("Problem", refusal := api.post("/api/entries", json=entry).json())
    assert refusal["entryId"] == entry_id
    api.post("/api/entries", json=entry | {"userId": support.new_buyer()}).raise_for_status()
    api.put(f"/api/goods/{raffle}", json={"startsAt": datetime.now(UTC).isoformat()}).raise_for_status()

    def events_with(field):
        return shop.sql(
            "orders", "SELECT content FROM local_message WHERE business_type = 'event' AND content ? %s", [field]
        )

    for name, field in (("Order", "order"), ("Order", "adjustments"), ("Entry", "entry"), ("Item", "item")):
        assert f"{name}Event" in document["webhooks"]
        for (event,) in wait_until(lambda field=field: events_with(field)):
            check(f"{name}Event", event)


@pytest.mark.long
def test_a_sale_runs_through_a_generated_client(shop, anonymous, tmp_path):
    # In a folder of its own, because the generator wants an older httpx than the tests use.
    tools = tmp_path / "tools"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", f"--target={tools}", GENERATOR], check=True)
    (tmp_path / "openapi.json").write_bytes(anonymous.get("/api/openapi.json").content)
    (tmp_path / "config.yml").write_text("post_hooks: []")
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": f"{tools}:{tmp_path}"}}
    generate = ["generate", "--path=openapi.json", "--config=config.yml", "--meta=none", "--fail-on-warning"]
    run(sys.executable, "-m", "openapi_python_client", *generate, **options)
    sale = Path(__file__).with_name("generated_sale.py")
    assert run(sys.executable, sale, shop.url, shop.service_key, 30_000_001, **options).stdout == '"paid"\n'


def test_the_docs_page_loads_nothing_from_elsewhere(anonymous):
    page = anonymous.get("/api/docs").text
    assert not re.search(r"//\S", page)  # A comment in its script has a space there.
    assets = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert any(asset.endswith(".js") for asset in assets)
    for asset in assets:
        assert anonymous.get(asset).status_code == 200


# Its coverage phase tries each bound of each field, which takes most of the time.
@pytest.mark.parametrize(
    ("phases", "count"), [("examples,fuzzing", 6), pytest.param("coverage,fuzzing", 20, marks=pytest.mark.long)]
)
def test_schemathesis_finds_no_failure_and_no_answer_outside_the_schema(shop, tmp_path, phases, count):
    # Real orders, or their routes would only ever answer 404.
    item, buyer = support.new_item(shop), support.new_buyer(shop, "10")
    paid, declined = (support.order_in(shop, status, item, buyer)["orderSn"] for status in ("paid", "pay_failed"))
    (tmp_path / "schemathesis.toml").write_text(
        f"""
        [dictionaries.orders]
        values = ["{paid}", "{declined}"]
        [parameters]
        "path.orderSn" = {{ dictionary = "orders", probability = 0.7 }}
        """
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{shop.url}/api/openapi.json", "--checks", CHECKS]
    command += ["--header", f"Authorization: Bearer {shop.service_key}", "--seed", "1", f"--max-examples={count}"]
    command += ["--phases", phases, "--generation-database", "none", "--no-color"]
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Tested: {len(ROUTES)}" in done.stdout


def test_runserver_serves_the_api_and_the_admin(shop):
    item = support.new_item(shop)
    with support.another_web(shop, "runserver", env={"SECKILL_JWT_SECRET": ""}) as client:
        assert support.order(client, item, support.new_buyer()).status_code == 202
        assert client.get(f"/api/goods/{item}").json()["frozenStock"] == 1
        assert client.get("/admin/login/").status_code == 200
        # With no key for them, buyers' tokens are refused.
        assert support.problem(client.get("/api/orders", headers=support.as_buyer("b"))) == (401, "unauthorized")
