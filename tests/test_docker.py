"""The container image has all of the package."""

import tomllib

from support import ROOT


def test_the_image_gets_everything_that_the_wheel_is_built_from():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = [*project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"], "README.md"]
    lines = (ROOT / ".dockerignore").read_text().split()
    allowed = tuple(f"{line[1:]}/" for line in lines if line.startswith("!"))
    assert [path for path in needed if not f"{path}/".startswith(allowed)] == []
