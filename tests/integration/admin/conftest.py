"""Named on the command line, this folder is loaded before Django is. So its models are imported late."""

from uuid import uuid4

import pytest
from django.contrib.auth import get_user_model


@pytest.fixture
def staff(databases):
    from tests.integration.admin.support import Operator

    return lambda name, **flags: Operator(get_user_model().objects.create_user(name, is_staff=True, **flags))


@pytest.fixture
def operator(staff):
    return staff("olga", is_superuser=True)


@pytest.fixture
def clerk(staff):
    """`clerk("orders.view_order")` is a member of staff with only those permissions."""

    def with_permissions(*names):
        client = staff(f"clerk-{uuid4()}")
        granted = client.user.user_permissions
        for app, codename in (name.split(".") for name in names):
            granted.add(granted.model.objects.get(content_type__app_label=app, codename=codename))
        return client

    return with_permissions
