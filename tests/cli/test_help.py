import pytest
from click.testing import CliRunner

from fleet_agent.cli import main
from tests.support import invoke


@pytest.mark.parametrize("name", ["fix", "solve", "resume", "verify", "diagnose", "ci", "bench", "doctor", "mcp"])
def test_every_option_is_shown_under_a_heading(name):
    shown, _, other = invoke(name, "--help").output.partition("Other options:")
    assert [option.opts[0] for option in main.commands[name].params if option.opts[0].startswith("-")]
    for option in main.commands[name].params:
        assert not option.opts[0].startswith("-") or f"  {option.opts[0]}" in shown
    assert other.split()[:2] == ["-h,", "--help"]


def test_an_empty_report_on_stdin_is_bad_input(tmp_path):
    done = CliRunner().invoke(main, ["fix", str(tmp_path), "--prompt", "-"], input="\n")
    assert done.exit_code == 2 and "stdin is empty" in done.stderr


@pytest.mark.parametrize("name", ["fix", "solve", "resume", "verify", "ci"])
def test_every_command_that_asks_a_model_can_show_its_requests(name):
    assert "--verbose" in invoke(name, "--help").output
