from tests.platform.conftest import platform, postgres, start

__all__ = ["platform", "postgres", "start"]
