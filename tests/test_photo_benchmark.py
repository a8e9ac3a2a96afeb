"""The arithmetic of the benchmark on photos."""

from benchmarks.photos import describe


def test_a_further_photo_leaves_out_the_start():
    *totals, further = describe("run", {100: (21.0, 12.0), 300: (23.0, 16.0)})
    assert [line[-4:] for line in totals] == ["1.75", "1.44"]
    assert further.endswith("10.0 ms against 20.0 ms, 0.50")
