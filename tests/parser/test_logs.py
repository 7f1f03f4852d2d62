"""A compiler's log: modules with other lines between them."""

import pytest

from tvmscript import ScriptError, tools

MODULE = """@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2,), "float32")):
        return x
"""


@pytest.mark.parametrize(
    "banner",
    [
        "[12:00:01] pass.cc:7: After FuseOps",
        "====",
        "=======",
        "-- it's done --",
        "*** IR ***",
        "──",
    ],
)
def test_every_module_between_banners_is_read(banner):
    log = f"{banner}\n{MODULE}{banner}\n{MODULE}\n{banner}"
    assert list(tools.Document(log).definitions()) == ["Module#1", "Module#2"]


@pytest.mark.parametrize(
    "text",
    [
        f"{MODULE})\n",
        f"{MODULE}====\n    @R.function\n    def lost():\n        return ()\n",
        f"<<<<<<< HEAD\n{MODULE}=======\n{MODULE}>>>>>>> other\n",
        f"[12:00:01 unclosed\n{MODULE}",
    ],
)
def test_what_may_be_part_of_a_module_is_still_an_error(text):
    with pytest.raises(ScriptError, match="syntax"):
        tools.Document(text).definitions()
