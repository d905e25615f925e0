"""Tells the part of a URL's query that grants access from the part that says which file is meant."""

import re
from urllib.parse import unquote

from tarloom.storage import urls

# Signed URLs of S3 and its kin, GCS, CloudFront, Cloud CDN, Swift and Akamai, and the usual names for a token.
_CREDENTIAL = re.compile(
    r"x-(amz|goog|oss)-.*|(aws|oss)accesskeyid|googleaccessid|signature|sig|expires|policy|key-pair-id|hash-algorithm"
    r"|keyname|urlprefix|temp_url_\w+|hdnts|__token__|((access|auth|api|security|private)[-_]?)?token"
    r"|api[-_]?key|auth|authorization|jwt|hmac|password|secret"
)
# Azure's shared access signature. These names are so short that they count only beside its `sig`.
_SAS = re.compile(r"s(v|s|rt|p|t|e|ip|pr|r|i|dd|es|cid|[au]oid|duoid|k(oid|tid|dutid|[tesv]))")
_FILE_NAME = re.compile(r".+\.(?!(php\d?|aspx?|ashx|cgi|jsp|pl|py|do|action|html?)$)\w+", re.IGNORECASE)


def _parameters(url: str) -> list[tuple[str, bool]]:
    """Return each `name=value` that `urls.public` hides, and whether it is a credential."""
    query = "" if "?" in urls.public(url) else url.partition("?")[2]
    pairs = [pair for pair in query.split("&") if pair]
    names = [unquote(pair.partition("=")[0]).lower() for pair in pairs]
    has_sas = "sig" in names
    return [
        (pair, bool(_CREDENTIAL.fullmatch(name) or (has_sas and _SAS.fullmatch(name))))
        for pair, name in zip(pairs, names, strict=True)
    ]


def unsigned(url: str) -> str:
    """Return the URL without user, password and signature. It may hold a secret of unknown name: hash it."""
    kept = "&".join(pair for pair, is_credential in _parameters(url) if not is_credential)
    return f"{urls.public(url)}?{kept}" if kept else urls.public(url)


def token_may_name_file(url: str) -> bool:
    """Whether another token could give another file, as in `/download?token=...`."""
    has_token = any(is_credential for _, is_credential in _parameters(url))
    return has_token and not _FILE_NAME.fullmatch(urls.basename(urls.public(url)))


def sort_key(url: str) -> tuple[str, str]:
    """Order URLs as text, but so that a renewed signature moves none."""
    if "?" not in url or not (parameters := _parameters(url)):
        return url, url
    blanked = (pair.partition("=")[0] + "=" if is_credential else pair for pair, is_credential in parameters)
    return f"{url.partition('?')[0]}?{'&'.join(blanked)}", url
