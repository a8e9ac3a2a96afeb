"""TEMPORARY"""

from typing import Any

Network = Any
