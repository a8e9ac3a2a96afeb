from core_support import CPU

from pacssl.runtime.reproducibility import _PURPOSES, stream


def test_streams_differ_in_the_bits_that_the_generator_keeps():
    streams = [stream(CPU, 0, purpose, n) for purpose in _PURPOSES for n in range(200)]
    assert len({generator.initial_seed() % 2**32 for generator in streams}) == len(streams)
