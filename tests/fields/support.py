from tarloom.batches import SampleBatch
from tarloom.fields.spec import field_specs
from tarloom.model import Chunk, Member, Sample
from tarloom.runtime.stats import Stats
from tarloom.samples.validate import Validator
from tarloom.storage.read import stat


def checked(path, ext, **spec):
    """The facts of a file as a field with this spec, or the fault that rejects it."""
    blob = stat(str(path), {})
    member = Member("id", "x", ext, blob.size, Chunk.of(blob), position=0)
    samples = SampleBatch.from_samples([Sample("id", [member])])
    valid, faulty = Validator(field_specs({"x": spec})).validate(samples, Stats())
    return valid.to_samples()[0].members[0].facts if valid else faulty.to_samples()[0].fault
