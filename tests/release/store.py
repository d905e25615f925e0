"""A read-only file system, `pinned://`, whose URLs, sizes and versions are the same on every machine."""

import io

import fsspec

FILES: dict[str, bytes] = {}


class PinnedFileSystem(fsspec.AbstractFileSystem):
    protocol = "pinned"

    def info(self, path, **_):
        path = self._strip_protocol(path)
        if path in FILES:
            return {"name": path, "type": "file", "size": len(FILES[path]), "ETag": '"v1"'}
        if any(name.startswith(f"{path}/") for name in FILES):
            return {"name": path, "type": "directory", "size": 0}
        raise FileNotFoundError(path)

    def ls(self, path, detail=True, **_):
        path = self._strip_protocol(path)
        below = [name.removeprefix(f"{path}/") for name in FILES if name.startswith(f"{path}/")]
        names = sorted({f"{path}/{name.partition('/')[0]}" for name in below}) or [self.info(path)["name"]]
        return [self.info(name) for name in names] if detail else names

    def _open(self, path, mode="rb", **_):
        return io.BytesIO(FILES[self.info(path)["name"]])

    def cat_file(self, path, start=None, end=None, **_):
        return FILES[self.info(path)["name"]][start:end]


fsspec.register_implementation("pinned", PinnedFileSystem, clobber=True)
