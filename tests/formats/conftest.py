from tests.formats.readers import load_dataset, wids

__all__ = ["load_dataset", "wids"]
