"""Keeps a process away from cloud and metadata addresses. Tests put this folder on PYTHONPATH.

Libraries are patched as they are imported, so a process that does not use them pays nothing.
"""

import importlib.abc
import importlib.machinery
import os
import sys

os.environ.update(NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true")


def _anonymous_credentials(module):
    from google.auth.credentials import AnonymousCredentials

    module.default = lambda *_, **__: (AnonymousCredentials(), "test-project")


def _loopback_address(module):
    # Dask learns its own address by pointing a socket at a public one.
    module._get_ip = lambda *_, **__: "127.0.0.1"


PATCHES = {"google.auth": _anonymous_credentials, "distributed.utils": _loopback_address}


class _Patcher(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path=None, target=None):
        if name not in PATCHES:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is not None:
            load = spec.loader.exec_module

            def load_and_patch(module):
                load(module)
                PATCHES[name](module)

            spec.loader.exec_module = load_and_patch
        return spec


sys.meta_path.insert(0, _Patcher())
for _name in PATCHES.keys() & sys.modules.keys():
    PATCHES[_name](sys.modules[_name])
