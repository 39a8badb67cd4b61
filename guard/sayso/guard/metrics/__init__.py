"""Are these probabilities honest, and do the thresholds hold? Works on anyone's probabilities."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
