"""A definition is cut out of its file with all that can affect it, and no more."""

import ast

import pytest

from pacssl.store.definitions import select_definition

START = """
import math
from helpers import scaled
SCALE = 2.0
TABLE = [1, 2]

def helper(x):
    return x * SCALE

class Mine:
    def terms(self, kl):
        bound = helper(kl)
        return {"other": scaled(math.exp(bound)) + TABLE[0] + LATE}
"""


def selected(source):
    return ast.dump(select_definition(ast.parse(source), "Mine"))


@pytest.mark.parametrize(
    "addition",
    [
        "def other(risk, kl, n):\n    return helper(risk) + TABLE[1]",
        "def bound(kl):\n    return 1\nkl = 3",  # the names of local variables
        "import torch, os\nfrom math import sqrt\nfrom more import f\ndef other():\n    return f()",
        "DELTA: float = math.log(SCALE)\na, b = 1, 2",
        "def make(t):\n    return lambda risk: helper(t)\nhalf = make(0.5)",
        "import functools\n@functools.cache\ndef other():\n    return 1",
        "class Second:\n    weight = math.exp(SCALE)\nsecond = Second()",
        "def other():\n    global steps\n    steps += 1",
        "def other():\n    return globals()\nif __name__ == '__main__':\n    print(other())",
        "__all__ = ['Mine']",
    ],
)
def test_what_cannot_affect_it_is_dropped(addition):
    assert selected(START + addition) == selected(START)


@pytest.mark.parametrize(
    "addition",
    [
        "SCALE = 1",
        "LATE = 1",
        "def helper(x):\n    return 1",
        "STEP = 1\nSCALE += STEP",
        "TABLE[0] = 1",
        "TABLE.append(1)",
        "alias = TABLE\nalias += [1]",
        "unused = TABLE.pop(1)",
        "def fill():\n    TABLE[0] = 1\nunused = fill()",
        "def fill():\n    global LATE\n    LATE = 1\nunused = fill()",
        "def other(default=TABLE.pop(1)):\n    pass",
        "def patch(self):\n    return 1\nMine.terms = patch",
        "unused = setattr(Mine, 'weight', 1)",
        "import timm\n@timm.models.register_model\ndef other():\n    return 1",
        "from helpers import configure\nunused = configure(1)",
        "class Base:\n    def __init_subclass__(cls):\n        TABLE[0] = cls.x\n"
        "class Other(Base):\n    x = 1",
        "import patch1",
        "from more1 import *",
        "try:\n    import fast1 as math\nexcept ImportError:\n    pass",
        "def other():\n    return 1\ndef helper(x):\n    return globals()['other']()",
        "def other():\n    return 1\ndef __getattr__(name):\n    return other",
    ],
)
def test_what_can_affect_it_stays(addition):
    assert selected(START + addition) != selected(START + addition.replace("1", "7"))
