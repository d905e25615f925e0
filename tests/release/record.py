"""Records the pins. Run it from this checkout's root, with a checkout of the release first on the path:

    PYTHONPATH=RELEASE python -P tests/release/record.py

Never record with later code: the pins would then hold nothing.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

PINS = Path(__file__).resolve().parent


def main():
    import tarloom

    if Path(tarloom.__file__).is_relative_to(PINS.parent.parent):
        sys.exit("This is the checkout's own tarloom. Put the release first on PYTHONPATH.")
    sys.path.insert(0, str(PINS.parent.parent))
    from tests.release import inputs, jobs, surface

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        inputs.write_local(Path(folder))
        outcomes = {name: jobs.run_pinned(name, f"out/{name}") for name in [*jobs.CONFIGS, *jobs.PIPELINES]}
        for name, config in jobs.FINISHED.items():
            jobs.run_config(config, f"{inputs.HERE}/finished/{name}")
        shutil.rmtree(PINS / "finished", ignore_errors=True)
        shutil.copytree("finished", PINS / "finished")
    (PINS / "outcomes.json").write_text(_by_line(outcomes))
    (PINS / "names.txt").write_text("".join(f"{name}\n" for name in surface.names()))


def _by_line(entries):
    return "{\n" + ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()) + "\n}\n"


if __name__ == "__main__":
    main()
