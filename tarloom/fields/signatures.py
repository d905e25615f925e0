"""Tells a file's format from its first bytes."""

import re

SIGNATURES = {
    "jpg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG\r\n",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF....WEBP",
    "tif": rb"II[*+]\0|MM\0[*+]",
    "bmp": rb"BM....\0\0\0\0",
    "wav": rb"(?:RIFF|RF64)....WAVE",
    "flac": rb"fLaC",
    "opus": rb"OggS.{24}OpusHead",
    "ogg": rb"OggS",
    "mp3": rb"ID3[\2-\4]\0|\xff[\xfb\xf3\xf2\xe3][\x10-\xef]",
    "m4a": rb"....ftypM4A ",
    "avif": rb"....ftypavi[fs]",
    "heic": rb"....ftyp(?:hei[cx]|mif1)",
    "mov": rb"....ftypqt  ",
    "mp4": rb"....ftyp",
    "avi": rb"RIFF....AVI ",
    "webm": rb"\x1aE\xdf\xa3.{,40}webm",
    "mkv": rb"\x1aE\xdf\xa3",
    "npy": rb"\x93NUMPY",
    "pdf": rb"%PDF-",
}
_SIGNATURE = re.compile(b"|".join(b"(?P<%s>%s)" % (ext.encode(), start) for ext, start in SIGNATURES.items()), re.S)
_FAMILIES = (
    {"jpg", "jpeg", "jpe", "jfif", "mpo"},
    {"png", "apng"},
    {"tif", "tiff"},
    {"bmp", "dib"},
    {"ogg", "opus", "oga", "ogv"},
    {"mp4", "m4v", "m4a", "mov", "3gp", "avif", "heic"},
    {"mkv", "webm", "mka", "weba"},
)
"""Extensions for files that start alike."""


def by_signature(head: bytes) -> str:
    """Return the usual extension of such a file, or an empty one."""
    match = _SIGNATURE.match(head)
    return (match and match.lastgroup) or ""


def fitting_extension(ext: str, data: bytes) -> str:
    """Return `ext`, unless the data are a file of another known format."""
    found = by_signature(data)
    is_tagged = data.startswith(b"ID3") and ext in ("flac", "aac")  # Such a tag is not only MP3's.
    return ext if not found or is_tagged or any({ext, found} <= family for family in _FAMILIES) else found
