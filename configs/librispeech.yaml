# LibriSpeech: tarloom run librispeech -i dev-clean.tar.gz -o OUT
members:
  # Under LibriSpeech/SUBSET/SPEAKER/CHAPTER/, the subset is the split.
  pattern: ["**/LibriSpeech/{split}/*/*/{id}.{ext}", "**/{id}.{ext}"]
fields:
  flac: {}  # add type: audio and sample_rate: 16000 to check each one
tables:
  - member: "**/*.trans.txt"
    columns: [id, text]
    delimiter: space
    key: id
    into: meta
