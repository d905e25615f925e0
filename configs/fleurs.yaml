# One language of FLEURS: tarloom run fleurs -i data/en_us -o OUT
members:
  pattern: ["**/{split}/{id}.{ext}", "{id}.{ext}"]
fields:
  wav: {}  # add type: audio and sample_rate: 16000 to check each one
tables:
  # The tables may lie inside the archives or beside them.
  - member: "**/*.tsv"
    path: "**/*.tsv"
    columns: [number, file_name, raw_transcription, transcription, characters, num_samples, gender]
    types: {number: int, num_samples: int}
    delimiter: tab
    key: file_name
    into: meta
