"""Real servers for the tests and benchmarks, all on the loopback address. A missing one is a failure."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

HOST = "127.0.0.1"
PASSWORD = "s3cret-pw"


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def running(command, **options):
    process = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()


@contextmanager
def postgres():
    """The URL of a temporary cluster. Its role "owner" is no superuser, and "admin" is one."""
    import psycopg

    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    assert found[-1], "PostgreSQL's server is not installed"
    programs, port = Path(found[-1]).parent, free_port()
    user = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run(
            "initdb",
            "-U",
            "admin",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-E",
            "UTF8",
            "--locale=C",
            "--no-sync",
        )
        run("pg_ctl", "-w", "-l", "log", "-o", f"-h {HOST} -p {port} -k '' -F", "start")
        try:
            with psycopg.connect(f"postgresql://admin:{PASSWORD}@{HOST}:{port}/postgres", autocommit=True) as admin:
                admin.execute(
                    f"CREATE ROLE owner LOGIN PASSWORD '{PASSWORD}'; CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}'"
                )
                # In this collation "alu" sorts before "Zinc", and in byte order after it.
                admin.execute("CREATE DATABASE shop OWNER owner TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'")
            yield f"postgresql://owner:{PASSWORD}@{HOST}:{port}/shop"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


SPARK_ENVIRONMENT = {"SPARK_LOCAL_IP": HOST, "SPARK_LOCAL_HOSTNAME": HOST, "PYSPARK_PYTHON": sys.executable}


@contextmanager
def local_spark(folder, memory="2g"):
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_ENVIRONMENT)
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
        "spark.driver.memory": memory,
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "Asia/Tokyo",  # Results must not depend on it.
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
    }
    session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    try:
        yield session
    finally:
        session.stop()


@contextmanager
def _spark_class(folder, *arguments, environment=None):
    import pyspark

    home = Path(pyspark.__file__).parent
    variables = {**os.environ, **SPARK_ENVIRONMENT, "SPARK_HOME": str(home), **(environment or {})}
    with (
        tempfile.NamedTemporaryFile(dir=folder, suffix=".log", delete=False) as log,
        running([home / "bin/spark-class", *arguments], env=variables, cwd=folder, stdout=log, stderr=log),
    ):
        yield Path(log.name)


@contextmanager
def spark_cluster(folder, workers=2):
    """The URL of a standalone master."""
    port, package = free_port(), "org.apache.spark.deploy"
    with ExitStack() as stack:
        address = ["--host", HOST, "--webui-port", 0]
        stack.enter_context(_spark_class(folder, f"{package}.master.Master", *address, "--port", port))
        wait_until(lambda: is_listening(port))
        for number in range(workers):
            own = ["--cores", 1, "--memory", "1g", "--work-dir", folder / f"worker{number}"]
            stack.enter_context(
                _spark_class(folder, f"{package}.worker.Worker", *address, *own, f"spark://{HOST}:{port}")
            )
        yield f"spark://{HOST}:{port}"


@contextmanager
def spark_connect(folder):
    port = free_port()
    settings = {
        "spark.connect.grpc.binding.address": HOST,
        "spark.connect.grpc.binding.port": port,
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": 2,
    }
    options = [part for name, value in settings.items() for part in ("--conf", f"{name}={value}")]
    server = ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "--master", "local[2]"]
    with _spark_class(folder, "org.apache.spark.deploy.SparkSubmit", *server, *options, "spark-internal"):
        wait_until(lambda: is_listening(port))
        yield f"sc://{HOST}:{port}"
