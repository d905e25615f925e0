from tarloom.model import Chunk, Member, Rejection, Sample
from tarloom.samples.validate import Validator
from tarloom.specs import field_specs
from tarloom.storage.read import stat


def checked(path, ext, **spec):
    """The facts of a file as a field with this spec, or the fault that rejects it."""
    blob = stat(str(path), {})
    member = Member("id", "x", ext, blob.size, Chunk.of(blob), position=0)
    try:
        return Validator(field_specs({"x": spec})).validate(Sample("id", [member]), {}).members[0].facts
    except Rejection as rejection:
        return rejection.fault
