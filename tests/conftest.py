import pytest
from hypothesis import settings

from tests import servers
from tests.engines import EmbeddedHarness, PostgresHarness, SparkHarness

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SERVERS = [pytest.param(name, marks=pytest.mark.server) for name in ("postgres", "spark")]


@pytest.fixture(scope="session")
def postgres_url():
    with servers.postgres() as url:
        yield url


@pytest.fixture(scope="session")
def spark_session(tmp_path_factory):
    with servers.local_spark(tmp_path_factory.mktemp("spark")) as session:
        yield session


@pytest.fixture
def postgres(postgres_url, tmp_path):
    with PostgresHarness(postgres_url, tmp_path) as harness:
        yield harness


@pytest.fixture
def spark(spark_session, tmp_path):
    return SparkHarness(spark_session, tmp_path)


@pytest.fixture
def duckdb(tmp_path):
    return EmbeddedHarness(tmp_path)


@pytest.fixture(params=["duckdb", *SERVERS])
def engine(request):
    """A test that takes this runs on all three engines."""
    return request.getfixturevalue(request.param)
