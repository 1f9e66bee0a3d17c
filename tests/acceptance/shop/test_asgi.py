import os
import signal
import sys

import httpx

from sandbox.embedded.ports import free_port
from tests.acceptance.shop import support
from tests.acceptance.shop.support import new_buyer, new_item, order, problem
from tests.harness import wait_until

# When the server has stopped, this says what of `sandbox` it had imported.
UNDER_UVICORN = """
import sys, uvicorn
try:
    uvicorn.run("seckill_project.asgi:application", port=int(sys.argv[1]), lifespan="on", access_log=False)
finally:
    print("imported:", sorted(name for name in sys.modules if name.partition(".")[0] == "sandbox"), flush=True)
"""


def test_the_application_runs_under_an_asgi_server_and_imports_no_module_of_sandbox(shop):
    item, buyer, port = new_item(shop), new_buyer(shop, "10"), free_port()
    server = shop.stack.program("uvicorn", [sys.executable, "-c", UNDER_UVICORN, str(port)], None)
    key = support.bearer(shop.service_key)
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=key, timeout=60, trust_env=False) as client:
        try:
            server.start()
            server.wait_until(lambda: "Uvicorn running" in server.output())
            order_sn = order(client, item, buyer, key="cart").json()["orderSn"]
            assert client.get(f"/api/orders/{order_sn}?wait=30").json()["status"] == "paid"
            assert problem(client.post("/api/orders", content=b" " * 20_000)) == (413, "too_large")
            swagger = "/static/drf_spectacular_sidecar/swagger-ui-dist/swagger-ui-bundle.js"
            for path in ("/readyz", "/metrics", "/admin/login/", "/api/docs", swagger):
                assert client.get(path).status_code == 200, path
            os.kill(server.pid, signal.SIGINT)
            wait_until(lambda: "imported:" in server.output())
        finally:
            server.kill()
    assert "imported: ['sandbox']" in server.output()
    assert "Application shutdown complete" in server.output()
