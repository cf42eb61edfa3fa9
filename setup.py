"""For Beam's --setup_file and older installers; the metadata is in pyproject.toml."""

from setuptools import setup

setup()
