"""The admin and the API behind deploy/nginx.conf."""

import re
import ssl

import httpx
import pytest

from sandbox.embedded.ports import free_port
from sandbox.embedded.process import Process
from tests.deployment.support import DEPLOY, Authority, debian_program, edited, listening, run

pytestmark = pytest.mark.long

PASSWORD = "a long enough phrase"
TEMPORARY_PATHS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@pytest.fixture(scope="module")
def nginx():
    return debian_program("nginx", "nginx")


@pytest.fixture(scope="module")
def web(nginx, module_system):
    system = module_system(roles=["web"], behind_https_proxy="true", allowed_hosts="localhost")
    arguments = "createsuperuser", "--no-input", "--username=boss", "--email="
    system.seckill(*arguments, env={"DJANGO_SUPERUSER_PASSWORD": PASSWORD})
    return system


@pytest.fixture(scope="module")
def browser(nginx, web):
    folder, port = web.folder / "nginx", free_port()
    authority = Authority(folder)
    changes = {
        "127.0.0.1:8000": f"127.0.0.1:{web.stack.port}",
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/ssl/certs/sale.example.com.pem": authority.certificate,
        "/etc/ssl/private/sale.example.com.key": authority.key,
        "sale.example.com": "localhost",
    }
    paths = " ".join(f"{kind}_temp_path {folder / kind};" for kind in TEMPORARY_PATHS)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder / 'pid'}; events {{}}\n"
        f"http {{ access_log off; {paths}\n{edited(DEPLOY / 'nginx.conf', changes)}}}"
    )
    command = [nginx, "-e", "stderr", "-c", folder / "nginx.conf"]
    run(*command, "-t")
    origin, trust = f"https://localhost:{port}", ssl.create_default_context(cafile=authority.ca)
    with (
        listening(Process("nginx", command, env={}, log=web.folder / "nginx.log"), port),
        httpx.Client(base_url=origin, verify=trust, headers={"Origin": origin}, timeout=60, trust_env=False) as client,
    ):
        yield client


def test_staff_log_in_over_https(browser):
    page = browser.get("/admin/", follow_redirects=True)
    assert "max-age" in page.headers["Strict-Transport-Security"]
    assert browser.get(re.search(r'href="(/static/[^"]+\.css)"', page.text)[1]).status_code == 200
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', page.text)[1]
    form = {"csrfmiddlewaretoken": token, "username": "boss", "password": PASSWORD}
    assert browser.post(page.url, data=form, headers={"Origin": "https://elsewhere.example"}).status_code == 403
    home = browser.post(page.url, data=form, follow_redirects=True)
    assert (home.status_code, home.url.scheme) == (200, "https")
    assert "Log out" in home.text
    assert {cookie.name for cookie in browser.cookies.jar if cookie.secure} >= {"sessionid", "csrftoken"}


def test_a_client_cannot_escape_the_login_limit_by_naming_another_address(browser):
    def log_in(address):
        form = {"csrfmiddlewaretoken": browser.cookies["csrftoken"], "username": "guesser", "password": "wrong"}
        return browser.post("/admin/login/", data=form, headers={"X-Forwarded-For": address}).status_code

    browser.get("/admin/login/")
    assert [log_in(f"192.0.2.{n}") for n in range(6)] == [200] * 4 + [429] * 2


def test_an_upload_past_nginxs_default_limit_reaches_the_admin(browser):
    answer = browser.post("/admin/login/", files={"file": bytes(5 * 2**20)})
    assert (answer.status_code, "CSRF" in answer.text) == (403, True)


def test_the_api_takes_orders_through_the_proxy(web, browser):
    web.put_item()
    key = {"Authorization": f"Bearer {web.service_key}"}
    assert browser.post("/api/orders", json={"goodsId": 1, "userId": "ann"}, headers=key).status_code == 202


def test_plain_http_serves_probes_and_the_api_but_not_the_admin(web):
    assert [web.api.get(path).status_code for path in ("/healthz", "/api/goods")] == [200, 200]
    admin = web.api.get("/admin/", headers={"Host": "localhost"})
    assert (admin.status_code, admin.headers["Location"]) == (301, "https://localhost/admin/")
