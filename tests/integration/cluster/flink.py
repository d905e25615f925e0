"""A standalone Flink cluster, with a Beam worker pool beside each task manager, and a machine that submits jobs."""

import os
import shutil
import subprocess
from pathlib import Path

import yaml

from tests.integration.harness import NO_CLOUD, call, example_options, layered_environment, tool, wait_for

_JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"  # For short runs on few cores.
_SETTINGS = {
    "jobmanager.bind-host": "0.0.0.0",
    "jobmanager.memory.process.size": "2g",
    "rest.bind-address": "0.0.0.0",
    "taskmanager.memory.process.size": "2g",
    "taskmanager.memory.jvm-metaspace.size": "512m",
    "taskmanager.numberOfTaskSlots": 1,
    "heartbeat.interval": "2s",
}
_RESTARTS = {
    "restart-strategy.type": "fixed-delay",
    "restart-strategy.fixed-delay.attempts": 10,
    "restart-strategy.fixed-delay.delay": "5s",
}
_NO_CREDENTIALS = "org.apache.beam.sdk.extensions.gcp.auth.NoopCredentialFactory"


class Flink:
    """With `keeps_workers` and `restarts`, it is as docs/runners.md advises. With neither, as Flink comes."""

    def __init__(self, network, relay, wheel, bucket):
        self._network, self._relay, self._bucket = network, relay, bucket
        self._home, self._jar = tool("flink-dist/pyflink").resolve(), tool("flink-runner/job-server.jar").resolve()
        self._keeps_workers, self._restarts, self.job_manager, self.task_managers = True, None, None, []
        self.client = network.add_machine("client")
        relay.serve(self.client)
        layered_environment(self.client.folder / "python", "flink-python", wheel)

    def start(self, keeps_workers=True, restarts=True):
        """Make it a cluster of this kind, and wait for the job manager to know two task managers."""
        while self.task_managers and (keeps_workers, restarts) != (self._keeps_workers, self._restarts):
            self.kill(self.task_managers[0])
        if restarts != self._restarts:
            if self.job_manager:
                self.job_manager.kill()
            self.job_manager = self._network.add_machine("job-manager")
            self._start_flink(self.job_manager, "jobmanager.sh", _RESTARTS if restarts else {})
        self._keeps_workers, self._restarts = keeps_workers, restarts
        while len(self.task_managers) < 2:
            self.add_task_manager()
        for machine in self.task_managers:
            wait_for(lambda log=machine.folder / "flink.log": "Successful registration" in log.read_text(), 300)

    def add_task_manager(self):
        machine = self._network.add_machine("task-manager")
        self._relay.serve(machine)
        if self._keeps_workers:
            advised = {"classloader.resolve-order": "parent-first", "taskmanager.network.sort-shuffle.min-buffers": 32}
            self._start_flink(machine, "taskmanager.sh", advised, HADOOP_CLASSPATH=self._jar)
        else:
            self._start_flink(machine, "taskmanager.sh", {})
        self._start_worker_pool(machine)
        self.task_managers.append(machine)

    def kill(self, machine):
        """Kill a task manager with its worker pool and its workers."""
        self.task_managers.remove(machine)
        machine.kill()

    def tarloom(self, *arguments, flags=(), **expected):
        """Run a command as docs/runners.md says for a cluster with worker pools."""
        options = [*example_options("flink"), f"--flink_master={self.job_manager.address}:8081", "--parallelism=2"]
        options += ["--environment_type=EXTERNAL", "--environment_config=localhost:50000"]
        options += [f"--flink_job_server_jar={self._jar}"]
        if self._keeps_workers:
            options += [f"--artifacts_dir={self._bucket.url}/artifacts", *self._point_java_at_emulator()]
        command = self.client.command("tarloom", *arguments, *options, *flags, **self._variables(self.client))
        return call(*command, seconds=1500, **expected)

    def _point_java_at_emulator(self):
        """Return the options with which the job server and the task managers find the emulator in place of GCS."""
        endpoint = f"{self._bucket.options['endpoint_url']}/storage/v1/"
        source = shutil.copy(Path(__file__).with_name("JobServer.java"), self.client.folder)
        java = f'java -cp "{self._jar}" "{source}" --gcsEndpoint={endpoint} --credentialFactoryClass={_NO_CREDENTIALS}'
        launcher = _write_script(self.client.folder / "job-server", f'shift 2; exec {java} "$@"')  # Drops `-jar JAR`.
        return [
            f"--job_server_java_launcher={launcher}",
            f"--gcs_endpoint={endpoint}",
            f"--credential_factory_class={_NO_CREDENTIALS}",
        ]

    def _variables(self, machine):
        path = os.pathsep.join([f"{machine.folder}/python/bin", str(Path(shutil.which("java")).parent), os.defpath])
        return NO_CLOUD | {"PATH": path, "JAVA_TOOL_OPTIONS": f"{_JAVA} -Djava.io.tmpdir={machine.folder}/tmp"}

    def _start_flink(self, machine, script, settings, **variables):
        conf = shutil.copytree(self._home / "conf", machine.folder / "conf")
        settings = {"env": yaml.safe_load((conf / "config.yaml").read_text())["env"], **_SETTINGS, **settings}
        settings |= {"jobmanager.rpc.address": self.job_manager.address, "taskmanager.host": machine.address}
        (conf / "config.yaml").write_text(yaml.safe_dump(settings, width=10_000))
        variables |= {"FLINK_CONF_DIR": conf, "FLINK_LOG_DIR": machine.folder, "FLINK_PID_DIR": machine.folder}
        command = [self._home / "bin" / script, "start-foreground"]
        machine.start("flink.log", *command, **self._variables(machine), **variables)

    def _start_worker_pool(self, machine):
        """Do what Beam's image does with `--worker_pool`, but within the machine's folder."""
        python = layered_environment(machine.folder / "python", "flink-python")
        lookup = machine.command(python, "-c", "import tarloom")
        assert b"No module named 'tarloom'" in subprocess.run(lookup, capture_output=True, check=False).stderr
        boot = f'exec "{tool("bin/boot").resolve()}" --semi_persist_dir="$TMPDIR" "$@"'
        boot = _write_script(machine.folder / "boot", boot)
        pool = ["apache_beam.runners.worker.worker_pool_main", "--service_port=50000", f"--container_executable={boot}"]
        variables = self._variables(machine) | {"RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT": 1, "PIP_NO_INDEX": 1}
        machine.start("pool.log", python, "-m", *pool, **variables)


def _write_script(path, line):
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)
    return path
