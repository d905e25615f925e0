"""A Beam pipeline from tarloom's transforms, with a step of your own.

    python examples/custom_pipeline.py INPUT OUTPUT [Beam options]

INPUT holds tars with members such as `17.npy`, an array of shape (T, 4), and `17.json`, which has a `score`.
"""

import sys
from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from tarloom.transforms import (
    ExplodeMembers,
    FilterSamples,
    Ledger,
    MapSamples,
    ReadChunks,
    RegroupById,
    SplitSamples,
    ValidateShapes,
    WriteShards,
)

FIELDS: dict[str, dict[str, Any]] = {
    "track": {"from": "npy", "dtype": "float32", "shape": ["T", 4]},
    "meta": {"from": "json", "type": "json"},
}


def centre(sample: dict[str, Any]) -> dict[str, Any]:
    return sample | {"track": sample["track"] - sample["track"].mean(axis=0)}


def main(source: str, output: str, beam_flags: Sequence[str] = ()) -> None:
    ledger = Ledger()  # Every transform gets the same one, so that the manifest accounts for each member.
    with beam.Pipeline(options=PipelineOptions(["--runner=FnApiRunner", *beam_flags])) as pipeline:
        valid, _rejects = (
            pipeline
            | ReadChunks(source, ledger=ledger)
            | ExplodeMembers(fields=FIELDS, ledger=ledger)
            | RegroupById(ledger=ledger)
            | ValidateShapes(FIELDS, ledger=ledger)
        )
        _ = (
            valid
            | FilterSamples("meta.score >= 0.5", ledger=ledger)
            | SplitSamples({"train": 0.8, "validation": 0.2}, ledger=ledger)
            | MapSamples(centre, ledger=ledger)
            | WriteShards(output, format="parquet", shuffle=7, ledger=ledger)
        )


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3:])
