"""The web app: the review queue, chat, audit and guard pages, over a JSON API."""

import lazy_loader

# The public names are listed in __init__.pyi and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
