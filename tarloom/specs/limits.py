"""The `limits` section."""

from pydantic import ByteSize

from tarloom.model import Decoding
from tarloom.specs.base import Count, Size, Spec


class Limits(Spec):
    """Bounds that stop a runaway input. Each is well above real data."""

    extended_header: Size = ByteSize(16 << 20)
    nesting_depth: Count = 8
    brace_expansion: Count = 2_000_000
    unpacked_chunk: Size = ByteSize(4 * 10**12)
    parsed_member: Size = ByteSize(256 << 20)
    decoded_pixels: Count = Decoding().max_pixels
    decoded_member: Size = ByteSize(Decoding().max_bytes)
