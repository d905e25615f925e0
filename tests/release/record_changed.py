"""Writes the folders in `changed/`. Run it from this checkout's root, with the command of release 0.2.0:

python -m tests.release.record_changed RELEASE/.venv/bin/tarloom
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.release import changed_jobs
from tests.release.inputs import HERE


def main(command):
    if "0.2.0" not in subprocess.check_output([command, "--version"], text=True).split():
        sys.exit(f"{command} is not release 0.2.0.")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)

        def tarloom(*arguments, config=None):
            if config:
                (folder / "job.json").write_text(json.dumps(config))
                arguments = (*arguments, f"{HERE}/job.json")
            subprocess.run([command, *arguments, "--workers", "1"], cwd=folder, check=True)

        changed_jobs.write_inputs(folder)
        (folder / "ids.txt").write_text("\n".join(changed_jobs.REMOVED))
        for name in changed_jobs.FOLDERS:
            tarloom("run", config=changed_jobs.job(name, "first"))
        for name in changed_jobs.FORMATS:
            tarloom("run", "--append", config=changed_jobs.job(name, "first", "second"))
            tarloom("remove", f"{HERE}/changed/{name}", "--ids", f"{HERE}/ids.txt")
            tarloom("add-fields", f"{HERE}/changed/{name}", config=changed_jobs.CAPTIONS)
        kept = Path(__file__).parent / "changed"
        shutil.rmtree(kept, ignore_errors=True)
        shutil.copytree(folder / "changed", kept)


if __name__ == "__main__":
    main(*sys.argv[1:])
