import subprocess
import sys

import pytest

from support import manual


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    """Download the locked libraries, so that the actions install them with no package index."""
    folder = tmp_path_factory.mktemp("wheels")
    download = ("download", "--quiet", "--no-deps", "--only-binary=:all:", f"--dest={folder}")
    for lock in (manual.ROOT / f"bot/actions/locks/{name}.txt" for name in ("action", "fix")):
        subprocess.run([sys.executable, "-m", "pip", *download, f"--requirement={lock}"], check=True)
    return folder
