"""A form writes only what was edited in it, however long it was open."""

from datetime import UTC, datetime

import pytest
from django.contrib.auth.models import Group, Permission, User
from django_celery_beat.models import IntervalSchedule, PeriodicTask

from orders.models import Goods
from tests.integration.admin.questions import agree, question
from tests.integration.admin.support import ITEMS, form_of, item, log

ITEM = f"{ITEMS}1/change/"
FIRST_HALF_PAST_TWO, SECOND_HALF_PAST_TWO = (datetime(2040, 10, 28, hour, 30, tzinfo=UTC) for hour in (0, 1))


@pytest.fixture
def in_berlin(settings):
    settings.TIME_ZONE = "Europe/Berlin"


def permissions(*codenames):
    return list(Permission.objects.filter(codename__in=codenames).values_list("pk", flat=True))


def test_a_stale_staff_form_gives_back_nothing_that_was_taken_away(operator, staff):
    member = staff("sam", is_superuser=True).user
    member.user_permissions.set(permissions("refund_order"))
    url = f"/admin/auth/user/{member.pk}/change/"
    opened = operator.get(url)
    User.objects.filter(pk=member.pk).update(is_active=False, is_superuser=False)
    member.user_permissions.set(permissions("view_goods"))

    operator.confirm(url, opened, first_name="Sam", user_permissions=permissions("refund_order", "view_order"))

    assert User.objects.values_list("first_name", "is_active", "is_superuser").get(pk=member.pk) == (
        "Sam",
        False,
        False,
    )
    assert set(member.user_permissions.values_list("codename", flat=True)) == {"view_goods", "view_order"}
    assert log() == ["First name: none → “Sam”. User permissions added: Orders | Can view."]
    assert member.password not in opened.text


def test_a_stale_group_form_removes_only_what_was_taken_out_of_it(operator):
    group = Group.objects.create(name="Support")
    group.permissions.set(permissions("refund_order", "cancel_order"))
    url = f"/admin/auth/group/{group.pk}/change/"
    opened = operator.get(url)
    Group.objects.update(name="Help desk")
    group.permissions.add(*permissions("view_order"))

    operator.confirm(url, opened, permissions=permissions("cancel_order"))

    assert Group.objects.get().name == "Help desk"
    assert set(group.permissions.values_list("codename", flat=True)) == {"cancel_order", "view_order"}


def test_stale_forms_of_the_schedule_keep_what_was_changed_meanwhile(operator):
    task, interval = PeriodicTask.objects.first(), IntervalSchedule.objects.create(every=7, period="seconds")
    task_url = f"/admin/django_celery_beat/periodictask/{task.pk}/change/"
    interval_url = f"/admin/django_celery_beat/intervalschedule/{interval.pk}/change/"
    task_form, interval_form = operator.get(task_url), operator.get(interval_url)
    try:
        PeriodicTask.objects.filter(pk=task.pk).update(enabled=False)
        IntervalSchedule.objects.filter(pk=interval.pk).update(period="minutes")
        operator.confirm(task_url, task_form, interval=interval.pk)
        operator.confirm(interval_url, interval_form, every=8)
        stored = PeriodicTask.objects.values_list("enabled", "interval__every", "interval__period").get(pk=task.pk)
        assert stored == (False, 8, "minutes")
    finally:
        task.save()
        interval.delete()


def test_two_forms_that_change_one_field_ask_but_a_repeated_one_does_not(operator):
    url = f"/admin/auth/group/{Group.objects.create(name='Support').pk}/change/"
    opened = operator.get(url)
    for _ in range(2):
        assert not question(operator.confirm(url, opened, name="Help desk"))
    assert "someone set “Name” to “Help desk”" in question(operator.confirm(url, opened, name="Care"))
    assert Group.objects.get().name == "Help desk"


def test_an_edited_time_survives_a_mistake_in_another_field(operator):
    item()
    mistake = operator.edit(ITEM, name="", starts_at_0="2040-01-01", starts_at_1="09:00")
    operator.confirm(ITEM, mistake, name="Mill")
    assert Goods.objects.get().starts_at == datetime(2040, 1, 1, 9, tzinfo=UTC)


@pytest.mark.parametrize("start", [FIRST_HALF_PAST_TWO, SECOND_HALF_PAST_TWO])
def test_an_item_that_starts_in_the_repeated_hour_can_be_saved_and_paused(operator, in_berlin, start):
    item(starts_at=start)
    operator.edit(ITEM, paused="on")
    assert Goods.objects.values_list("paused", "starts_at").get() == (True, start)


def test_a_time_in_the_repeated_hour_is_asked_for_its_offset(operator, in_berlin):
    item(starts_at=FIRST_HALF_PAST_TWO)
    assert form_of(operator.get(ITEM))["starts_at_1"] == ["02:30:00+02:00"]
    assert "add its offset, +02:00 or +01:00" in operator.edit(ITEM, starts_at_1="02:30").text
    assert "both a date and a time" in operator.edit(ITEM, starts_at_1="").text
    operator.edit(ITEM, starts_at_1="02:30+01:00")
    assert Goods.objects.get().starts_at == SECOND_HALF_PAST_TWO


def test_history_has_the_values_that_were_replaced(operator):
    item()
    opened = operator.get(ITEM)
    Goods.objects.update(price=11)
    asked = operator.confirm(ITEM, opened, price="12.00", listed="", limit_per_user=2)
    assert "someone set “Price” to 11.00. You replace that with 12.00." in question(asked)
    agree(operator, ITEM, asked)
    history = operator.get(f"{ITEMS}1/history/").text
    assert all(said in history for said in ("Price: 11.00 → 12.00.", "Limit per user: none → 2.", "Listed: yes → no."))


@pytest.mark.parametrize(("url", "field"), [("group/add/", "permissions"), ("user/{}/change/", "user_permissions")])
def test_only_permissions_that_do_something_are_offered(operator, url, field):
    offered = operator.get(f"/admin/auth/{url.format(operator.user.pk)}").context["adminform"].form.fields[field]
    names = {f"{each.content_type.app_label}.{each.codename}" for each in offered.queryset}
    assert {"orders.view_order", "orders.refund_order", "orders.add_goods", "payments.discard_deadletter"} < names
    assert {"payments.add_user", "auth.delete_user", "axes.delete_accessattempt"} < names
    assert not names & {"orders.add_order", "orders.change_order", "orders.delete_goods", "payments.change_user"}
    assert not [name for name in names if name.endswith(("session", "tally", "contenttype", "solarschedule"))]
    labels = [label for _, label in offered.choices]
    assert len(labels) == len(set(labels))
