from tests.platform.conftest import platform, start

__all__ = ["platform", "start"]
