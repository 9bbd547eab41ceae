"""Classifiers on stored vectors: score them on held-out rows, save one, and apply it."""

from layerbank.classify._direction import direction
from layerbank.classify._evaluate import evaluate
from layerbank.classify._predict import predict
from layerbank.classify._train import train

__all__ = ["direction", "evaluate", "predict", "train"]
