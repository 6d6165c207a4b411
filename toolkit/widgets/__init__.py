"""Explorers: ipywidgets controls around the pictures."""
