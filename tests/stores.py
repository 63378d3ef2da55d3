"""Each kind of store, for tests. Redis is a real server on a free loopback port."""

import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running_redis(folder):
    """Yields the URL and the process."""
    redis = pytest.importorskip("redis")
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", str(folder)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            url = f"redis://127.0.0.1:{port}"
            for _ in range(500):
                try:
                    redis.Redis.from_url(url).ping()
                    break
                except redis.ConnectionError:
                    time.sleep(0.01)
            yield url, process
        finally:
            process.kill()


@pytest.fixture
def redis_url(tmp_path):
    with running_redis(tmp_path) as (url, _):
        yield url


@pytest.fixture(params=["sqlite", "redis"])
def shared_store(request, tmp_path):
    """A store that processes can share."""
    return str(tmp_path / "budgets.db") if request.param == "sqlite" else request.getfixturevalue("redis_url")


@pytest.fixture(params=["none", "dict", "sqlite", "redis"])
def store(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis_url")
    return {"none": None, "dict": {}, "sqlite": tmp_path / "budgets.db"}[request.param]
