"""A command with no server URL says which servers it uses."""

from common.discovery import announced


def test_an_audit_that_starts_empty_servers_says_so(terminal):
    done = terminal.run("audit")
    assert done.returncode == 0
    assert f"No server URL is set, so this uses the embedded servers in {terminal.home}." in done.stderr
    assert "No server URL" not in done.stdout


def test_so_does_a_command_that_finds_those_of_a_running_up_but_not_one_with_urls(terminal, databases):
    terminal.home.mkdir()
    with announced(terminal.home, databases.env):
        assert terminal.run("audit").stderr.count("embedded servers") == 1
        assert terminal.run("audit", env=databases.env).stderr == ""
