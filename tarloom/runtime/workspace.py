"""Where a job keeps what is not part of its output."""

import atexit
import os
import tempfile
from dataclasses import dataclass

from tarloom.errors import StorageError
from tarloom.hashing import fingerprint
from tarloom.storage import urls
from tarloom.storage.folder import Folder
from tarloom.storage.leftovers import remove_leftovers, temporary_name
from tarloom.storage.retry import storage_errors


@dataclass(frozen=True)
class Workspace:
    staging: Folder | None = None
    """Unpacked chunks and encoded values. It outlives a crash, and is removed at the commit."""
    scans: Folder | None = None
    progress: Folder | None = None
    spill: str | None = None
    """A local folder for large shuffles. Only for the local runner, which would keep them in the driver's memory."""
    cache: Folder | None = None
    """The folder of `--cache-dir`, where the results of `map` outlive the job."""
    lists: Folder | None = None
    """Where long lists of inputs go. Only for a graph that may be sent to a cluster."""


def private_home() -> str:
    home = os.path.join(tempfile.gettempdir(), f"tarloom-{os.getuid()}")
    os.makedirs(home, mode=0o700, exist_ok=True)
    if os.lstat(home).st_uid != os.getuid():
        raise StorageError(f"{home} belongs to another user. Set TMPDIR to another folder.")
    return home


def staging_name(output: str) -> str:
    """The same for each run at this output, and different for every other."""
    return f"staging-{fingerprint(urls.canonical(urls.public(output)))}"


def local_staging(output: str) -> Folder:
    return Folder(os.path.join(private_home(), staging_name(output)))


def temporary_folder(home: str | None = None) -> Folder:
    """A local folder that goes when this process ends. Those of killed processes go when the next one is made."""
    home = home or private_home()
    remove_leftovers(home)
    folder = Folder(os.path.join(home, f"run-{temporary_name()}"))
    with storage_errors(home, {}):
        os.makedirs(folder.url)
    atexit.register(_remove, folder, os.getpid())
    return folder


def _remove(folder: Folder, owner: int) -> None:
    if os.getpid() == owner:
        folder.clear()


def hold_staging(staging: Folder, output: str) -> None:
    """Note that the write to `output` reads from a staging folder, which several writes may share."""
    staging.write(f"holders/{staging_name(output)}", b"")


def release_staging(staging: Folder, output: str) -> None:
    """Remove a staging folder, unless another write still holds it."""
    holders = staging / "holders"
    holders.delete([staging_name(output)])
    if not holders.sizes():
        staging.clear()
