"""Which kind of value an extension stands for."""

from functools import lru_cache

_EXTENSIONS = {
    "text": "txt text transcript html htm",
    "int": "cls cls2 class count index inx id",
    "json": "json jsn",
    "pickle": "pyd pickle",
    "torch": "pth",
    "npy": "npy",
    "npz": "npz",
    "tenbin": "ten tenbin tb",
    "msgpack": "mp msgpack msg",
    "cbor": "cbor",
    "jpeg": "jpg jpeg img image",
    "png": "png",
    "ppm": "pbm pgm ppm",
    "tiff": "tif tiff",
    "webp": "webp",
    "bmp": "bmp",
    "gif": "gif",
}
KINDS = {extension: kind for kind, extensions in _EXTENSIONS.items() for extension in extensions.split()}


@lru_cache(maxsize=1024)
def split_suffix(suffix: str) -> tuple[str, bool]:
    """The last extension before any `.gz`, in lower case, and whether there is a `.gz`."""
    lower = suffix.lower()
    return lower.removesuffix(".gz").rpartition(".")[2], lower.endswith(".gz")
