"""A Python with our libraries, but neither albert_prep nor TensorFlow: a stock worker."""

import os
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import albert_prep
from tests.remote.servers import OFFLINE

_ABSENT = ("albert_prep", "__editable__", "tensorflow", "keras", "__pycache__", "sitecustomize")


class BarePython:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.python = str(folder / "bin" / "python")
        self.variables = {"PYTHONPATH": str(OFFLINE)}
        self.site = next(folder.glob("lib/*/site-packages"))
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if not entry.name.startswith(_ABSENT) and entry.suffix != ".pth":
                (self.site / entry.name).symlink_to(entry)

    def install(self, wheel):
        """Installs a wheel, which fails unless what it requires is already here."""
        quiet = ["--quiet", "--no-index", "--no-compile", "--disable-pip-version-check"]
        self.run("-m", "pip", "install", *quiet, str(wheel)).check_returncode()

    def run(self, *arguments):
        """Runs it away from the checkout, and captures what it prints."""
        variables = {**os.environ, **self.variables}
        command = [self.python, *arguments]
        return subprocess.run(command, cwd=self.site.parent, env=variables, capture_output=True)


def borrow_kernels(site):
    """Saves the copy in `site` compiling them. Numba takes one only if its source is the same."""
    source = Path(albert_prep.__file__).parent
    for cached in source.rglob("__pycache__/*.nb[ic]"):
        copy = site / cached.relative_to(source.parent)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(cached, copy)
