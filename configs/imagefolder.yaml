# Images as top/split/class/file, as in Imagenette: tarloom run imagefolder -i imagenette2.tgz -o OUT
members:
  # The id is split/class/file, so equal file names in two folders stay two samples.
  regex:
    - '(?:.*/)?(?P<id>(?P<split>train|val|valid|validation|test)/(?P<label>[^/]+)/.+)\.(?P<ext>[^./]+)'
    # Other names of splits. A file that lies right in train/ or test/ has no class, and is skipped and counted.
    - '(?:.*/)?(?P<id>(?P<split>[^/]+)/(?P<label>(?!\.|train/|val/|test/)[^/]+)/[^/]+)\.(?P<ext>[^./]+)'
fields:
  image: {from: [jpg, jpeg, png, webp, tif, tiff, bmp, gif]}  # add type: image to check each one
  cls: {from: label, type: class}
