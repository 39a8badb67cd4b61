"""Projections, normal forms and augmentations."""
