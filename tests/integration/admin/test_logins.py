from datetime import timedelta

import pytest
from django.core.management import call_command
from django.db.models import F
from django.test import Client

PASSWORD = "a long enough phrase"
IN, WRONG, LOCKED = 302, 200, 429


@pytest.fixture(autouse=True)
def olga(staff, settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]  # The real one takes 0.3 s a try.
    return staff("olga", password=PASSWORD)


def log_in(password=PASSWORD, *, name="olga", peer="192.0.2.1", forwarded=None):
    headers = {"host": "localhost"} | ({"X-Forwarded-For": forwarded} if forwarded else {})
    form = {"username": name, "password": password}
    return Client(headers=headers, REMOTE_ADDR=peer).post("/admin/login/", form).status_code


def lock_out(**client):
    assert [log_in("a wrong guess", **client) for _ in range(5)] == [WRONG] * 4 + [LOCKED]


def test_five_failures_lock_that_name_at_that_address_for_a_quarter_of_an_hour(olga, staff, databases):
    from axes.models import AccessAttempt

    staff("omar", password=PASSWORD)
    lock_out()
    assert (log_in(), log_in(name="omar"), log_in(peer="192.0.2.2")) == (LOCKED, IN, IN)
    assert olga.get("/admin/password_change/").status_code == 200
    assert "a wrong guess" not in str(list(AccessAttempt.objects.values()))
    for minutes, answer in (14, LOCKED), (1, IN):
        AccessAttempt.objects.update(attempt_time=F("attempt_time") - timedelta(minutes=minutes))
        assert log_in() == answer


def test_an_operator_lifts_it():
    lock_out()
    call_command("axes_reset_username", "olga")
    assert log_in() == IN


def test_without_a_proxy_the_forwarded_header_is_not_believed():
    lock_out(forwarded="198.51.100.1")
    assert log_in(forwarded="198.51.100.2") == LOCKED


@pytest.mark.parametrize(
    ("guesser", "same_client", "another"),
    [
        ("198.51.100.1", "203.0.113.9, 198.51.100.1", "198.51.100.2"),
        ("2001:db8::1", "2001:db8::2", "2001:db8:0:1::1"),
        ("::ffff:198.51.100.1", "198.51.100.1", "::ffff:198.51.100.2"),
        ("unknown", "no address", "198.51.100.2"),
    ],
)
def test_behind_the_proxy_clients_are_told_apart_by_what_it_adds(settings, guesser, same_client, another):
    settings.SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    lock_out(forwarded=guesser)
    assert (log_in(forwarded=same_client), log_in(forwarded=another)) == (LOCKED, IN)
