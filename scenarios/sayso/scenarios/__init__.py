"""Offline worlds for the demo and for tests: a refunds desk and an email desk."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
