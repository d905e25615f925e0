import re
import shlex

from click.testing import CliRunner

from tarloom.pipeline.cli import run
from tarloom.pipeline.config.file import load_config


def test_the_help_of_run_names_the_shipped_configs_and_its_examples_are_valid():
    text = CliRunner().invoke(run, ["--help"], terminal_width=120).output
    names = "commonvoice, fleurs, imagefolder, imagenet, img2dataset, librispeech, tempofunk, webdataset"
    assert f"Shipped configs: {names}." in text
    examples = re.findall(r"^ +tarloom run (.*)", text, re.MULTILINE)
    assert len(examples) == 4
    for example in examples:
        given = run.make_context("run", shlex.split(example)).params
        if given["arguments"] != ("job.yaml",):
            config = load_config(
                next(iter(given["arguments"]), None), given["inputs"], given["output"], given["changes"]
            )
            assert config.output.path.endswith("out")
