# The TempoFunk video dataset: tarloom run tempofunk -i ROOT -o OUT
# ROOT is a folder, or a repository on the Hub: hf://datasets/OWNER/NAME
input:
  chunk_list: lists/chunk_list.json
  chunk_path: data/{chunk}.tar
members:
  pattern: "**/{field}_{id}.{ext}"
fields:
  prompt:   {from: txt, type: npy, dtype: float32, shape: [1, 77, 768]}
  vidmean:  {from: vim, type: npy, dtype: float32, shape: [T, 4, 64, 64]}
  vidstd:   {from: vis, type: npy, dtype: float32, shape: [T, 4, 64, 64]}
  metadata: {from: jso, type: json}
