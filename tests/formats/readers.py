"""Fixtures for the readers that need some set-up."""

import sys
import types

import pytest


@pytest.fixture
def load_dataset(tmp_path):
    """Hugging Face's, with a cache of its own."""
    import datasets

    datasets.disable_progress_bars()
    return lambda output, **options: datasets.load_dataset(str(output), cache_dir=str(tmp_path / "cache"), **options)


class TorchBase:
    __class_getitem__ = classmethod(lambda cls, item: cls)


@pytest.fixture
def wids(monkeypatch):
    """It imports torch for its samplers alone."""
    with monkeypatch.context() as patch:
        for name in ("torch", "torch.distributed", "torch.utils", "torch.utils.data"):
            patch.setitem(sys.modules, name, types.ModuleType(name))
        vars(sys.modules["torch.utils.data"]).update(Dataset=TorchBase, Sampler=TorchBase)
        import wids
    return wids
