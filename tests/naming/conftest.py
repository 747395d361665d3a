from tests.cli.conftest import edgerecog  # noqa: F401 - a fixture.
from tests.footage.conftest import cache_directory, unlabeled_photos  # noqa: F401 - fixtures.
