"""The upload half of S3, with the rules of real stores that moto does not have."""

import base64
import hashlib
import itertools
import zlib
from urllib.parse import parse_qsl, urlsplit
from xml.etree import ElementTree

from tests.servers.serving import LoopbackServer, QuietHandler
from tests.servers.stores import SECRET


class StrictS3(LoopbackServer):
    """It always refuses a second checksum, as R2 does, and a checksum that the upload did not announce, as S3 does."""

    def __init__(self):
        super().__init__(_Handler)
        self.reset()

    def reset(self):
        self.region = "us-east-1"
        self.md5_refusal = None  # The status, code and message that Content-MD5 gets.
        self.equal_parts = False
        self.checks = True  # If False, it keeps damaged bytes, and answers with their checksums.
        self.knows_crc32 = True
        self.damage = 0  # How many more bodies are damaged on their way.
        self.objects = {}  # The parts of each, by path.
        self.uploads = {}
        self.refusals = []
        self.upload_ids = itertools.count()

    @property
    def options(self):
        region = {"region_name": "us-east-1"}
        return {"key": "tarloom", "secret": SECRET, "endpoint_url": self.url, "client_kwargs": region}


class _Refusal(Exception):
    """Its arguments are the status, the code and the message."""


def _encode(digest):
    return base64.b64encode(digest).decode()


def _crc32(data):
    return _encode(zlib.crc32(data).to_bytes(4))


class _Handler(QuietHandler):
    def serve(self):
        url = urlsplit(self.path)
        upload_id = dict(parse_qsl(url.query)).get("uploadId")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, text = 200, {}, ""
        try:
            if "Transfer-Encoding" in self.headers:
                self.close_connection = True
                raise _Refusal(411, "MissingContentLength", "The body has no length.")
            if f"/{self.server.region}/" not in self.headers["Authorization"]:
                raise _Refusal(301, "PermanentRedirect", "The bucket is elsewhere.")
            if self.command == "PUT":
                headers = self._store(url, upload_id, body)
            elif self.command == "DELETE" and upload_id:
                del self.server.uploads[upload_id]
            elif self.command == "DELETE":
                del self.server.objects[url.path]
            elif upload_id:
                text = self._complete(url.path, upload_id, body)
            else:
                text = self._begin()
        except _Refusal as refusal:
            status, code, message = refusal.args
            self.server.refusals.append(code)
            headers = {"x-amz-bucket-region": self.server.region}
            text = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
        self.start_answer(status, headers | {"Content-Length": len(text)})
        self.wfile.write(text.encode())

    do_PUT = do_POST = do_DELETE = serve

    def _begin(self):
        upload_id = str(next(self.server.upload_ids))
        self.server.uploads[upload_id] = (self.headers.get("x-amz-checksum-algorithm") == "CRC32", {})
        return f"<InitiateMultipartUploadResult><UploadId>{upload_id}</UploadId></InitiateMultipartUploadResult>"

    def _store(self, url, upload_id, body):
        server = self.server
        md5, crc32 = self.headers.get("Content-MD5"), self.headers.get("x-amz-checksum-crc32")
        if md5 and server.md5_refusal:
            raise _Refusal(*server.md5_refusal)
        if bool(md5) == bool(crc32):
            raise _Refusal(400, "InvalidRequest", "Give exactly one checksum.")
        if server.damage:
            server.damage -= 1
            body = bytes([body[0] ^ 1]) + body[1:]
        if server.checks and md5 not in (None, _encode(hashlib.md5(body).digest())):
            raise _Refusal(400, "BadDigest", "The Content-MD5 is not that of the body.")
        if server.checks and crc32 not in (None, _crc32(body)):
            raise _Refusal(400, "BadDigest", "The CRC32 is not that of the body.")
        if upload_id:
            has_crc32, parts = server.uploads[upload_id]
            if has_crc32 != bool(crc32):
                raise _Refusal(400, "InvalidRequest", "The upload began with another kind of checksum.")
            parts[int(dict(parse_qsl(url.query))["partNumber"])] = body
        else:
            server.objects[url.path] = [body]
        if crc32 and server.knows_crc32:
            return {"ETag": f'"{"0" * 32}"', "x-amz-checksum-crc32": _crc32(body)}  # The ETag only looks like an MD5.
        return {"ETag": f'"{hashlib.md5(body).hexdigest()}"'}

    def _complete(self, path, upload_id, body):
        has_crc32, stored = self.server.uploads[upload_id]
        listed = list(ElementTree.fromstring(body))
        parts = [stored[int(part.findtext("{*}PartNumber"))] for part in listed]
        if has_crc32 and [part.findtext("{*}ChecksumCRC32") for part in listed] != list(map(_crc32, parts)):
            raise _Refusal(400, "InvalidRequest", "Each part needs its checksum.")
        sizes = list(map(len, parts))
        if self.server.equal_parts and (len(set(sizes[:-1])) > 1 or sizes[-1] > sizes[0]):
            raise _Refusal(400, "InvalidPart", "The parts are not equal.")
        del self.server.uploads[upload_id]
        self.server.objects[path] = parts
        return "<CompleteMultipartUploadResult></CompleteMultipartUploadResult>"
