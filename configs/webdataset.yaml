# Any WebDataset: tarloom run webdataset -i 'in/*.tar' -o OUT
# These are the defaults, spelt out as a start for your own config.
members:
  id_scope: global      # chunk, if each archive counts its ids anew
  on_duplicate: reject  # or first, last, fail
max_rejected: 0.05
output:
  format: webdataset    # or tfrecord, parquet
