"""A Python that has this one's libraries, but neither albert_prep nor TensorFlow: a stock worker."""

import subprocess
import sysconfig
import venv
from pathlib import Path

_ABSENT = ("albert_prep", "__editable__", "tensorflow", "keras", "__pycache__", "sitecustomize")


class BarePython:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.python = str(folder / "bin" / "python")
        self.site = next(folder.glob("lib/*/site-packages"))
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if not entry.name.startswith(_ABSENT) and entry.suffix != ".pth":
                (self.site / entry.name).symlink_to(entry)

    def install(self, wheel):
        """Installs a wheel, which fails unless what it requires is already here."""
        quiet = ["--quiet", "--no-index", "--no-compile", "--disable-pip-version-check"]
        subprocess.run([self.python, "-m", "pip", "install", *quiet, str(wheel)], check=True)
