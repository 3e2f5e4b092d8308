"""The one change that Trio needs under Wine, whose sockets do not answer SIO_BSP_HANDLE_SELECT.

It is made when Trio is imported, so that a test can still tell which commands do without Trio.
"""

import sys
from importlib.machinery import PathFinder


class _TrioOnWine:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "trio._core._io_windows":
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_patch(module):
            execute(module)
            underlying = module._get_underlying_socket
            module._get_underlying_socket = lambda sock, which=None: underlying(sock)

        spec.loader.exec_module = execute_and_patch
        return spec


sys.meta_path.insert(0, _TrioOnWine)
