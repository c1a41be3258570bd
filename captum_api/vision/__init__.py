"""Explain an image classifier's decision on a photograph."""

from ._class_map import MapMaker, class_map
from ._explain import explain_image
from ._method import ClassMap
from ._photograph import load_photograph
from ._prepared import PreparedImage, prepare_image
from ._preprocessing import preprocess_image

__all__ = [
    "ClassMap",
    "PreparedImage",
    "class_map",
    "explain_image",
    "load_photograph",
    "prepare_image",
]
