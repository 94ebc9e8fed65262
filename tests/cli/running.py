"""Running a command within the test's own process."""

import shlex

from click.testing import CliRunner

from smoothcert.cli.main import main


def cli(words, code=0):
    result = CliRunner().invoke(main, shlex.split(words), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result
