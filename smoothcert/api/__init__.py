"""Run any job in this process, on files or on the objects that are already in memory."""

from smoothcert.api.classifier import SmoothedClassifier
from smoothcert.api.keywords import certify, gate, predict
from smoothcert.api.running import Outcome, repeat, run

__all__ = ["Outcome", "SmoothedClassifier", "certify", "gate", "predict", "repeat", "run"]
