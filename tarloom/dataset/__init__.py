"""An output folder: its manifest, and how it is committed, read and verified."""

import sys

from tarloom.dataset import manifest
from tarloom.dataset.reader import Dataset, open_dataset

__all__ = ["Dataset", "open_dataset"]

# A `Dataset` pickled by 0.1.0 names this package, and then the manifest's records under these modules.
sys.modules["tarloom.manifest"] = sys.modules["tarloom.tally"] = manifest
