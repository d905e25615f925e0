"""Cuts TempoFunk's clips into windows of 16 frames, as float16: a `map` that makes several samples of one.

python examples/clip_windows.py ROOT OUTPUT [Beam options]

The same from this folder:
tarloom run tempofunk -i ROOT -o OUTPUT --set 'map={function: "clip_windows:cut", fields: [vidmean, vidstd, metadata]}'
"""

import sys
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import numpy as np
import yaml

from tarloom.pipeline import run


def cut(clip: dict[str, Any], frames: int = 16) -> list[dict[str, Any]]:
    """Return the clip's whole windows, which are named ID_0, ID_1 and so on. A shorter clip has none."""
    return [
        {
            "vidmean": clip["vidmean"][start : start + frames].astype(np.float16),
            "vidstd": clip["vidstd"][start : start + frames].astype(np.float16),
            "metadata": clip["metadata"] | {"first_frame": start},
        }
        for start in range(0, len(clip["vidmean"]) - frames + 1, frames)
    ]


def main(root: str, output: str, beam_flags: Sequence[str] = ()) -> None:
    config = yaml.safe_load(files("tarloom.configs").joinpath("tempofunk.yaml").read_text())
    config["input"]["paths"] = [root]
    # The prompt is not among the fields, so it is never decoded, and each window gets it as it is.
    config["map"] = {"function": cut, "fields": ["vidmean", "vidstd", "metadata"]}
    config["output"] = {"path": output}
    manifest = run(config, beam_flags, progress=True)
    print(f"Wrote {manifest['counts']['samples_written']} windows.")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3:])
