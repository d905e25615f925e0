"""Names the shipped configs. It imports nothing slow, since `--help` needs it."""

from importlib import resources


def shipped_names() -> list[str]:
    """Return the names of the configs that come with tarloom."""
    names = (file.name for file in resources.files("tarloom.configs").iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))
