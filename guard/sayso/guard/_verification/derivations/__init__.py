"""One module for each source of values.

Derivation strings are hashed into stored scorers. Changing one requires a new `FORMAT_VERSION`.
"""
