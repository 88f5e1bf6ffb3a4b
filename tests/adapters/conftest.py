import pytest


@pytest.fixture(scope="session", autouse=True)
def private_library_caches(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for variable in ("TORCHINDUCTOR_CACHE_DIR", "FLAGGEMS_CACHE_DIR"):
            patch.setenv(variable, str(tmp_path_factory.mktemp("cache")))
        yield
