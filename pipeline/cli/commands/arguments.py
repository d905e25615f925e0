"""The arguments of the commands that read an output folder."""

from collections.abc import Sequence

from tarloom.dataset.reader import folder_at
from tarloom.errors import ConfigError
from tarloom.pipeline.config.file import load_config
from tarloom.pipeline.hidden_imports import keep_pandas_from_pyarrow
from tarloom.storage.folder import Folder
from tarloom.wording import quote


def output_folder(output: str, changes: Sequence[str], command: str) -> Folder:
    """Return the folder, with the storage options that `--set` gives."""
    keep_pandas_from_pyarrow()
    for key in (change.partition("=")[0].strip() for change in changes):
        if key.split(".")[:2] != ["output", "storage_options"]:
            raise ConfigError(f"With {command}, --set takes only output.storage_options, not {quote(key)}.")
    return folder_at(output, load_config(None, [output], None, changes).output.storage_options)
