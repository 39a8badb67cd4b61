"""One module for each family of features.

Feature strings are hashed into stored weights. Changing one requires a new `FORMAT_VERSION`.
"""
