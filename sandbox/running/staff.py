"""The admin login that `up` hands to a new user."""

import os
import sys

import django

from sandbox.running.stack import Stack

USERNAME = "admin"
PASSWORD_VARIABLE = "DJANGO_SUPERUSER_PASSWORD"
PASSWORD_WORKS = "The generated password works."


def ensure_superuser(stack: Stack, password: str) -> bool:
    """Create the login if it is missing, and say whether `password` opens it. A changed one is kept."""
    child = stack.program("staff", [sys.executable, "-m", __name__], {PASSWORD_VARIABLE: password})
    child.run()
    return PASSWORD_WORKS in child.output()


def _ensure(password: str) -> None:
    django.setup()
    from django.contrib.auth.models import User

    user = User.objects.filter(username=USERNAME).first()
    if user is None:
        User.objects.create_superuser(USERNAME, password=password)
    if user is None or user.check_password(password):
        print(PASSWORD_WORKS)


if __name__ == "__main__":
    _ensure(os.environ[PASSWORD_VARIABLE])
