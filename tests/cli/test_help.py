"""What `--help` shows a new user."""

import re
import subprocess
import sys

import click
from click.testing import CliRunner

from greenroom.cli.main import main


def help_of(*path):
    return CliRunner().invoke(main, [*path, "--help"], terminal_width=78).output


def test_each_command_is_in_one_group_with_a_summary_of_one_line():
    groups = help_of().partition("\nGet started:\n")[2]
    rows = re.findall(r"^  (\S*) .*", groups, re.MULTILINE)
    assert sorted(rows) == main.list_commands(None)
    assert rows[0] == "demo" and "..." not in groups


def test_the_list_of_commands_imports_none_of_them():
    script = """
import sys
from greenroom.cli.main import main
main(["--help"], standalone_mode=False)
print([name for name in sys.modules if name.startswith("greenroom.cli.commands.")])
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert ran.stdout.endswith("\n[]\n")


def test_no_summary_is_cut_off_and_every_option_is_described():
    cut, bare = [], []
    for name in main.list_commands(None):
        command = main.get_command(None, name)
        cut += re.findall(r"(?m)^.*\.\.\.$", help_of(name).partition("\nCommands:\n")[2])
        for each in (command, *getattr(command, "commands", {}).values()):
            options = (param for param in each.params if isinstance(param, click.Option))
            bare += [(name, option.name) for option in options if not option.help]
    assert (cut, bare) == ([], [])
