"""Gets tarloom, its dependencies and a job's own modules to a cluster's workers."""

import base64
import hashlib
import importlib.metadata
import importlib.util
import re
import site
import sysconfig
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from apache_beam.options.pipeline_options import (
    FlinkRunnerOptions,
    PipelineOptions,
    PortableOptions,
    SetupOptions,
    SparkRunnerOptions,
    StandardOptions,
    WorkerOptions,
)
from packaging.requirements import Requirement
from packaging.version import Version

import tarloom
from tarloom.errors import ConfigError

# An editable install maps each of these to a folder of its own.
_PACKAGES = ("tarloom", "tarloom.pipeline", "tarloom.transforms", "tarloom.configs")
_WORKER_EXTRAS = ("s3", "hub", "image", "audio", "xlsx")
_NAMES_TARLOOM = re.compile(r"(^|/)tarloom($|-\d|[^\w-])", re.MULTILINE)


@contextmanager
def ship_to_workers(options: PipelineOptions, modules: Sequence[str] = ()) -> Iterator[None]:
    """Within the block, `options` stage what the workers lack: tarloom, and those `modules` that are local files."""
    if workers_are_here(options):
        yield
        return
    setup = options.view_as(SetupOptions)
    given = setup.extra_packages
    with tempfile.TemporaryDirectory(prefix="tarloom-") as folder:
        wheels = []
        if not _has_own_image(options) and not _packages_tarloom(setup):
            files = {name: path for package in _PACKAGES for name, path in _files_of(package, "*").items()}
            wheels.append(_write_wheel(Path(folder), "tarloom", tarloom.__version__, files, _pinned_requirements()))
        if files := _local_sources(modules):
            wheels.append(_write_wheel(Path(folder), "tarloom_job_modules", "0", files, ()))
        # Ours go first, so that the user's packages can depend on tarloom.
        setup.extra_packages = [*map(str, wheels), *(given or ())] or None
        try:
            yield
        finally:
            setup.extra_packages = given


def runner_name(options: PipelineOptions) -> str:
    """Return the runner's short name, whether Beam got `flink`, `FlinkRunner`, a dotted path or an object."""
    runner = options.view_as(StandardOptions).runner or "direct"
    name = runner.rpartition(".")[2] if isinstance(runner, str) else type(runner).__name__
    return name.lower().removesuffix("runner").removeprefix("test")


def workers_are_here(options: PipelineOptions) -> bool:
    """Whether workers run from this Python installation. Follows each runner's `default_environment`."""
    runner, portable = runner_name(options), options.view_as(PortableOptions)
    if runner == "dataflow":
        return False
    if portable.environment_type:
        return portable.environment_type == "LOOPBACK" or "python" in portable.environment_type
    if portable.output_executable_path:
        return False
    if runner == "flink":
        return options.view_as(FlinkRunnerOptions).flink_master in ("[local]", "[auto]")
    if runner == "spark":
        return bool(options.view_as(SparkRunnerOptions).spark_master_url.partition("[")[0] == "local")
    return runner != "portable"


def _has_own_image(options: PipelineOptions) -> bool:
    if options.view_as(SetupOptions).prebuild_sdk_container_engine:
        return False  # The image is only a base, into which Beam installs the staged packages.
    portable = options.view_as(PortableOptions)
    image = options.view_as(WorkerOptions).sdk_container_image
    if not image and portable.environment_type in (None, "DOCKER"):
        image = portable.lookup_environment_option("docker_container_image") or portable.environment_config
    return bool(image) and not re.search(r"(^|/)beam_python3\.\d+_sdk($|[:@])", image)


def _packages_tarloom(setup: SetupOptions) -> bool:
    lines = [Path(package).name for package in setup.extra_packages or ()]
    if setup.requirements_file and Path(setup.requirements_file).is_file():
        lines += [line.partition("#")[0].strip() for line in Path(setup.requirements_file).read_text().splitlines()]
    if setup.setup_file and (Path(setup.setup_file).parent / "tarloom/__init__.py").is_file():
        return True
    return any(map(_NAMES_TARLOOM.search, lines))


def _pinned_requirements() -> list[str]:
    """Pin tarloom's dependencies to the versions here, so that workers write the same bytes as a local run.

    Beam is among them. The image has it already, and naming it keeps pip within Beam's own bounds.
    """
    try:
        declared = importlib.metadata.requires("tarloom") or []
    except importlib.metadata.PackageNotFoundError:
        raise ConfigError(
            "tarloom is imported from a folder but not installed, so the workers' dependencies are unknown. "
            "Run: pip install PATH/TO/tarloom"
        ) from None
    pins = set()
    for requirement in map(Requirement, declared):
        if requirement.marker and not any(requirement.marker.evaluate({"extra": extra}) for extra in _WORKER_EXTRAS):
            continue
        try:
            pins.add(f"{requirement.name}=={Version(importlib.metadata.version(requirement.name)).public}")
        except importlib.metadata.PackageNotFoundError:
            if not requirement.marker:  # Else it is an extra that this job does without.
                pins.add(str(requirement))
    return sorted(pins)


def _files_of(module: str, pattern: str) -> dict[str, Path]:
    """Return the files of a module or package, by their names in a wheel."""
    spec = importlib.util.find_spec(module)
    if spec is None:
        return {}
    if spec.submodule_search_locations is None:
        return {f"{module}.py": Path(spec.origin)} if spec.origin and spec.origin.endswith(".py") else {}
    return {
        "/".join((*module.split("."), *path.relative_to(folder).parts)): path
        for folder in spec.submodule_search_locations
        for path in Path(folder).rglob(pattern)
        if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in path.relative_to(folder).parts)
    }


def _local_sources(modules: Sequence[str]) -> dict[str, Path]:
    """Return the Python files of the modules' top-level packages, unless they came with Python or from pip."""
    installed = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return {
        name: path
        for top in {module.partition(".")[0] for module in modules} - {"tarloom", "__main__"}
        for name, path in _files_of(top, "*.py").items()
        if not any(map(path.is_relative_to, installed))
    }


def _write_wheel(folder: Path, name: str, version: str, files: Mapping[str, Path], requires: Sequence[str]) -> Path:
    """Write a wheel. It is done by hand because an installed package has no project for a build tool to build."""
    info = f"{name}-{version}.dist-info"
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    headers += [f"Requires-Dist: {requirement}" for requirement in requires]
    contents = {member: path.read_bytes() for member, path in sorted(files.items())}
    contents[f"{info}/METADATA"] = "\n".join((*headers, "")).encode()
    contents[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nGenerator: tarloom\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = [f'"{member}",sha256={_digest(data)},{len(data)}' for member, data in contents.items()]
    contents[f"{info}/RECORD"] = "\n".join((*record, f"{info}/RECORD,,", "")).encode()
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for member, data in contents.items():
            wheel.writestr(member, data)
    return path


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
