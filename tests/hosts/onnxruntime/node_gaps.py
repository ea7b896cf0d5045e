"""Every node test of the pinned onnx package that does not pass with a kernel of ours.

The run must find exactly these. When a gap closes, take it off the list. See node_tests.py for the
verdicts.
"""

from fnmatch import fnmatchcase

# The verdict under the oldest release and under the newest, and shell patterns for the names after
# "test_". The first row that matches counts.
GAPS = [
    # No release has a kernel for these, so none can load them.
    (("unloadable", "unloadable"), "adagrad* adam* *momentum* image_decoder_*"),
    # The oldest release does not know these operators, or these versions of them.
    (
        ("unloadable", "passed"),
        """
        causal_conv_* cumprod_* flexattention*_ver26 linear_attention_* range_*_expanded
        cast_e8m0_* dft_irfft*
        """,
    ),
    (("unloadable", "unloadable"), "flexattention*"),
    (("unloadable", "no-launch"), "bitcast_* range_*"),
    # Types that we lack, and then operators.
    (
        ("declined", "declined"),
        """
        *string* sequence* *_sequence* *_seq *_seq_none *_opt optional_get_*
        optional_has_element_[ot]* optional_has_element_empty_optional_input
        ai_onnx_ml_* det_* maxunpool_*_with_output_shape regex_* scan_sum strnormalizer_*
        resize_*_scales_*_align_corners tfidfvectorizer_*
        """,
    ),
    (
        ("drawn", "drawn"),
        "bernoulli* training_dropout training_dropout_default* training_dropout_mask",
    ),
    (("corrected", "corrected"), "dft_inverse*"),
    (("folded", "folded"), "constant optional_has_element_empty_no_* shape shape_*"),
    # Views, constants and empty results.
    (
        ("no-launch", "no-launch"),
        """
        clip_default*_inbounds* constantofshape_* dropout_* einsum_scalar flatten_* identity if
        max_one_input min_one_input sum_one_input reduce_log_sum_exp_empty_set reduce_m??_empty_set
        reduce_sum_empty_set_non_* reshape_* size* slice slice_start_out_of_bounds split_*1d*
        split_*_default_axis_* split_zero_* *squeeze* transpose_all_permutations_0 tri[lu]_zero
        """,
    ),
]


def verdict_of(name, runtime):
    for (oldest, newest), patterns in GAPS:
        if any(fnmatchcase(name, f"test_{pattern}") for pattern in patterns.split()):
            return oldest if runtime == "oldest" else newest
    return "passed"
