"""A PCollection of numpy videos becomes TFRecord shards in one step.

python examples/videos_to_tfrecord.py OUTPUT [Beam options]
"""

import sys
from collections.abc import Sequence
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.options.pipeline_options import PipelineOptions

from tarloom.transforms import WriteShards


def render(number: int) -> dict[str, Any]:
    """A bar that moves to the right, as (frames, height, width, depth). A decoder of real videos would go here."""
    video = np.zeros((4 + number, 16, 24, 3), np.uint8)
    for frame in range(len(video)):
        video[frame, :, frame] = 255
    return {"id": f"{number:04d}", "video": video}


def main(output: str, beam_flags: Sequence[str] = ()) -> None:
    with beam.Pipeline(options=PipelineOptions(["--runner=FnApiRunner", *beam_flags])) as pipeline:
        videos = pipeline | beam.Create(range(12)) | beam.Map(render)
        _ = videos | WriteShards(output, format="tfrecord", layout="video", num_shards=3)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
