"""Running the command in this process, on small texts."""

from pathlib import Path
from textwrap import indent

from click.testing import CliRunner

from tvmscript.cli import main

EXAMPLES = Path(__file__).parent.parent / "examples"
X = 'x: R.Tensor((2, 3), "float32")'


def command(*args, stdin=None, status=0):
    """What the command wrote to both streams. It must end with `status`."""
    result = CliRunner().invoke(main, list(map(str, args)), stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    assert "a fault in tvmscript" not in result.output
    return result.output


def function(*body, params=X, decorator="@R.function"):
    return f"{decorator}\ndef main({params}):\n" + indent("\n".join(body), "    ") + "\n"


def saved(name, text):
    Path(name).write_bytes(text.encode())
    return name
