# One language of Common Voice: tarloom run commonvoice -i cv-corpus-en.tar.gz -o OUT
members:
  pattern: "**/clips/{id}.{ext}"
fields:
  mp3: {}  # add type: audio to check each one
  txt: {from: meta.sentence, type: text, required: false}
tables:
  # Each file gives its rows the split in its name.
  - member: ["**/train.tsv", "**/dev.tsv", "**/test.tsv"]
    key: path
    delimiter: tab
    types: {up_votes: int, down_votes: int}
    required: false
# Many clips are in none of the three. They count as filtered.
filter: meta.path != null
