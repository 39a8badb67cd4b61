from ._listener import create_listener as create_listener
from .app import create_app as create_app
from .server import serve as serve
from .tokens import Tokens as Tokens
