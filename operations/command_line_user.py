"""Who the admin's log names for what a command did."""

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User as StaffUser

NAME = "(command line)"  # No form accepts brackets in a name, so no person has this one.


def command_line_user() -> StaffUser:
    """It cannot log in. Django's log has no entry without a user."""
    return StaffUser.objects.get_or_create(
        username=NAME, defaults={"is_active": False, "password": make_password(None)}
    )[0]
