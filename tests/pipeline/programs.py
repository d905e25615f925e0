import subprocess
import sys


def run_program(program, *arguments, **options):
    """Run Python source in a fresh process."""
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
