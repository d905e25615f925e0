# What img2dataset wrote, as webdataset or as files: tarloom run img2dataset -i downloaded/ -o OUT
members:
  # Its keys are digits, so this passes over the tables and statistics beside the samples.
  regex: '(?:.*/)?(?P<id>[0-9]+)\.(?P<ext>jpg|png|webp|txt|json)'
# To choose by what it recorded, or to drop pictures that came from several URLs:
# filter: min(json.original_width, json.original_height) >= 256
# dedupe: json.sha256
