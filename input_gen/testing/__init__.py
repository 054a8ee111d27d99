"""Provides checks to call from the tests of your own generators and models."""

from input_gen.testing.generators import check_generator
from input_gen.testing.models import check_model

__all__ = ["check_generator", "check_model"]
