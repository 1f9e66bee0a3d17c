"""A command with no server URL creates no servers, and says which ones it uses."""

import pytest

from common.outbound.discovery import announced


@pytest.mark.parametrize("command", [["audit"], ["erase_user", "ann"]])
def test_a_command_that_lacks_its_settings_creates_no_servers(terminal, command):
    done = terminal.run(*command)
    assert (done.returncode, done.stdout) == (1, "")
    assert "SECKILL_ORDERS_DATABASE_URL" in done.stderr
    assert not terminal.home.exists()


def test_a_command_that_finds_those_of_a_running_up_says_so_but_not_one_with_urls(terminal, databases):
    terminal.home.mkdir()
    with announced(terminal.home, databases.env):
        assert terminal.run("audit").stderr.count("embedded servers") == 1
        assert terminal.run("audit", env=databases.env).stderr == ""
        assert "embedded servers" not in terminal.run("verify_draw", "not-an-item").stderr
