"""Each name of results.csv is parsed into its kind, and certificates sort as tables show them."""

import pytest

from pacssl.report.metrics import Kind, certificate_order, parse_metric


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("holdout.top1_error", Kind.CERTIFICATE),
        ("holdout.top1_error_with_30_labels", Kind.CERTIFICATE),
        ("test.holdout.top1_error", Kind.TEST),
        ("test_loss", Kind.TEST),
        ("published.zero_one.kl", Kind.PUBLISHED),
        ("empirical.holdout.loss", Kind.OTHER),
        ("outlook.top1_error", Kind.OTHER),
        ("holdout.of_a_later_release", Kind.OTHER),
    ],
)
def test_only_a_known_bound_of_a_predictor_is_a_certificate(name, kind):
    assert parse_metric(name).kind is kind


def test_certificates_sort_by_quantity_then_predictor_and_the_label_curve_by_number():
    expected = [
        "holdout.loss",
        "drawn.loss",
        "certified.loss",
        "holdout.top1_error",
        "holdout.class_error",
        "holdout.top1_error_with_30_labels",
        "holdout.top1_error_with_100_labels",
    ]
    assert sorted(sorted(expected), key=certificate_order) == expected
