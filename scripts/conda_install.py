"""Installs conda-forge packages, so that nobody needs conda or micromamba.

Usage: conda_install.py FOLDER NAME==VERSION...
"""

import asyncio
import os
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


async def main(folder: str, *packages: str) -> None:
    records = await solve(
        ["conda-forge"], packages, virtual_packages=VirtualPackage.detect()
    )
    await install(records, Path(folder), show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
    # rattler's threads can still call into Python while it shuts down, which crashes it:
    # https://github.com/PyO3/pyo3-async-runtimes/issues/40
    os._exit(0)
